"""Objects as the API server would send them."""


def body(name="orders", *, version=1, uid="uid-1", labels=None, **fields):
    metadata = {"namespace": "shop", "name": name, "uid": uid, "generation": 1, "resourceVersion": str(version)}
    return {"metadata": metadata | ({"labels": labels} if labels else {}), **fields}
