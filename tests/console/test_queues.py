from perdure.stream.extensions import BacklogSample, DescribeBacklogsResponse, QueueLoad, Rollout
from perdure_operator.console.charts import trend
from perdure_operator.engine.times import MINUTE


async def test_queues_show_their_backlog_workers_and_rollout(console):
    rollout = Rollout({"old": ("q",), "new": ("q",)}, current="old", ramping="new", percent=25)
    await console.call("SetRollout", name="shop", revision=0, rollout=rollout, notes=b"")
    await console.start()
    await console.skip(20)
    queues = (await console.get("queues")).text
    assert "q No worker 1 20 s 0 0" in queues
    assert "Rolling out, at 25%" in queues
    assert "kubectl describe workflowdeployment shop -n default" in (await console.get("run", id="w")).text
    await console.offered("PollActivityTaskQueue", identity="pod-a")
    assert "pod-a Activities" in (await console.get("queue", name="q")).text


def test_a_chart_falls_to_zero_where_no_sample_was_taken():
    samples = [BacklogSample(4 * MINUTE, 8, MINUTE), BacklogSample(5 * MINUTE, 4, 2 * MINUTE)]
    backlogs = DescribeBacklogsResponse({}, True, {"q": samples}, since_ns=0, interval_ns=MINUTE)
    backlog, age = trend("q", QueueLoad(), backlogs, now=10 * MINUTE)
    assert (backlog.peak, age.peak) == (8, 2 * MINUTE)
    assert backlog.line.split()[2:6] == ["30.0,100.0", "40.0,0.0", "50.0,50.0", "60.0,100.0"]
