"""The store that needs no database: a log of batches and a snapshot in ConfigMaps, replayed into a local SQLite file.

A namespace's history is a small head that names immutable pieces. One update of the head, conditional on its
`resourceVersion`, commits; and a new owner's update of it fences the old.
"""

from perdure_operator.stores.configmaps.budget import Budget
from perdure_operator.stores.configmaps.opening import open_configmap_store, open_configmap_url
from perdure_operator.stores.configmaps.store import ConfigMapStore

__all__ = ["Budget", "ConfigMapStore", "open_configmap_store", "open_configmap_url"]
