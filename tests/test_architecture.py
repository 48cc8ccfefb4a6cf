import ast

from tests.support.sockets import ROOT

IO_AND_CLOCKS = {
    "asyncio",
    "anyio",
    "httpx",
    "starlette",
    "uvicorn",
    "socket",
    "os",
    "time",
    "datetime",
}


def imports(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return modules | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def test_the_core_has_no_io_no_clock_and_nothing_from_outside_itself():
    modules = {module for file in (ROOT / "proxy/core").rglob("*.py") for module in imports(file)}
    assert (
        "orjson" in modules and not {module.partition(".")[0] for module in modules} & IO_AND_CLOCKS
    )
    assert all(module.startswith("proxy.core") for module in modules if module.startswith("proxy"))


def test_three_modules_speak_http_to_upstreams():
    speakers = [
        file.name
        for file in (ROOT / "proxy").rglob("*.py")
        if imports(file) & {"httpx", "httptools"}
    ]
    assert sorted(speakers) == ["http1.py", "pool.py", "upstream.py"]


def test_recordings_are_read_and_replayed_without_the_server():
    modules = {
        module for file in (ROOT / "proxy/recording").rglob("*.py") for module in imports(file)
    }
    assert "proxy.core.session.session" in modules and not [
        module for module in modules if module.startswith("proxy.serving")
    ]
