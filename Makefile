PYTHON ?= python3
UV := .tools/bin/uv
RUN := $(UV) run --frozen

.PHONY: serve test test-slow lint

serve: $(UV)
	$(RUN) --no-dev tuckerbox serve $(ARGS)

test: $(UV)
	$(RUN) pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-slow: $(UV)
	$(RUN) pytest -m slow $(ARGS)

lint: $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv
