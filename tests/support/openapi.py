"""The requests that the OpenAPI document gives as examples."""


def example_requests(document):
    """Each operation whose path parameters have examples, once for each example body."""
    for path, methods in document["paths"].items():
        if path.startswith("/v1/keys"):  # which a server without keys refuses
            continue
        for method, operation in methods.items():
            named = [p for p in operation.get("parameters", []) if p["in"] == "path"]
            if all("examples" in parameter["schema"] for parameter in named):
                names = {p["name"]: p["schema"]["examples"][0] for p in named}
                for sent in _example_bodies(operation):
                    yield operation, method, path.format(**names), sent, names.values()


def _example_bodies(operation):
    if "requestBody" not in operation:
        yield {}
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        if isinstance(example := content.get("example"), str):
            yield {"content": example, "headers": {"content-type": media_type}}
        elif example:
            yield {"json": example}
