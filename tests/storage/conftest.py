import pytest


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.programs)])
def url(request):
    """Of a new database of each kind. SQLite has none."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgres" else ""
