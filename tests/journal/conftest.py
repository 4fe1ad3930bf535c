from tests.support.every_server import any_server, redis_url  # noqa: F401
