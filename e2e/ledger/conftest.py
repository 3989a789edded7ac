from e2e.stores.conftest import configmaps_url, home, postgresql, postgresql_url

__all__ = ["configmaps_url", "home", "postgresql", "postgresql_url"]
