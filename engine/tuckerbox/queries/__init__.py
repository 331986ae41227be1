"""What a fitted model can be asked. Nothing here changes the model or starts a fit."""


def warm_up() -> None:
    """Compile, or load from the cache, the kernels of small queries, so that no request waits for it."""
    from tuckerbox.queries.warming import compile_kernels

    compile_kernels()
