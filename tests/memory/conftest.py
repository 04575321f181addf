from tests.agent.conftest import every_request_is_valid, notebook  # noqa: F401
