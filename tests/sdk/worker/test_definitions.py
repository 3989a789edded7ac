import pytest

from perdure import activity, workflow


def method(decorator, *, is_async=False):
    async def coroutine(self): ...
    def function(self): ...

    return decorator(coroutine if is_async else function)


def define(**members):
    workflow.defn(type("Order", (), members))


def run():
    return method(workflow.run, is_async=True)


MISTAKES = {
    "needs one @workflow.run method, and has 0": lambda: define(),
    "needs one @workflow.run method, and has 2": lambda: define(first=run(), second=run()),
    "needs an async function": lambda: method(workflow.run),
    "handle the signal 'stop'": lambda: define(
        run=run(), first=method(workflow.signal(name="stop")), second=method(workflow.signal(name="stop"))
    ),
    "goes on a class": lambda: method(workflow.defn),
    "goes on __init__": lambda: method(workflow.init),
    "To set a name, write name=": lambda: activity.defn("debit"),
    "keyword-only": lambda: activity.defn(lambda *, amount: None),
    "must take one Sequence": lambda: activity.defn(dynamic=True)(lambda amount: None),
    "needs a class": lambda: workflow.stub(print),
}


@pytest.mark.parametrize("explanation", MISTAKES)
def test_a_wrong_definition_is_refused_where_it_is_written(explanation):
    with pytest.raises((TypeError, ValueError), match=explanation):
        MISTAKES[explanation]()


def test_each_function_knows_where_it_belongs():
    assert not workflow.in_workflow()
    with pytest.raises(workflow.NotInWorkflowError):
        workflow.now()
    with pytest.raises(RuntimeError, match="Not in activity"):
        activity.info()
