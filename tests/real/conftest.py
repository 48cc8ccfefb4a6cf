import pytest

from tests.real import servers


@pytest.fixture
def llamacpp(stack, tmp_path):
    return lambda *given, **more: stack.enter_context(servers.llamacpp(tmp_path, *given, **more))


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    with servers.ollama(tmp_path_factory.mktemp("ollama")) as server:
        yield server


@pytest.fixture
def behind(serve, tmp_path):
    """Start `ssefix serve` for a server, with more lines for its table."""

    def start(server, table=""):
        file = tmp_path / f"{len(list(tmp_path.iterdir()))}.toml"
        file.write_text(f'[upstreams.real]\nurl = "{server.url}"\n{table}')
        return serve("--config", file)

    return start
