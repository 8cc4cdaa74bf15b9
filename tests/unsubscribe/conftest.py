from tests.oncall.conftest import admin, admin_url, as_admin, console, night  # noqa: F401
