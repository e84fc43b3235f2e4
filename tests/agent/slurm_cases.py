"""`run` under a real Slurm. test_slurm.py runs these where there is no network but loopback."""

import pytest

from tests.agent.stand_ins import ended, seen
from tests.pilots.slurm import Slurm
from tests.support.processes import WORKERWATCH


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.fixture
def submit(slurm, shared, tmp_path):
    """Submits a script in which `{run}` stands for `workerwatch run`, and returns the job's id."""

    def sbatch(code, *options):
        code = code.format(run=f"{WORKERWATCH} run --url {shared.url} --interval 1 --")
        return slurm.run("sbatch", "--parsable", f"--chdir={tmp_path}", "--job-name=llm", *options, "--wrap", code)

    return sbatch


def test_each_rank_is_a_worker_and_a_cancel_is_reported(slurm, shared, submit):
    job = submit("srun {run} sleep 600", "--ntasks=4")
    ranks = [f"test:{job}.0:{rank}" for rank in range(4)]
    for rank in ranks:
        task = seen(shared, rank).task
        assert (task.id, task.name, task.queue) == (job, "llm", "debug") and task.owner
    slurm.run("scancel", job)
    ends = [ended(shared, rank).ended for rank in ranks]
    assert {end.reason for end in ends} == {"canceled"}, str(ends)


def test_each_job_of_an_array_is_a_worker(shared, submit):
    job = submit("{run} sh -c 'sleep 3; exit $SLURM_ARRAY_TASK_ID'", "--array=0-1")
    ends = [ended(shared, f"test:{job}_{index}:sh").ended for index in (0, 1)]
    assert [(end.reason, end.exit_code) for end in ends] == [("finished", 0), ("failed", 1)]


def test_a_time_limit_is_walltime(slurm, shared, submit):
    job = submit("{run} sleep 600", "--time=10")
    seen(shared, f"test:{job}:sleep")
    slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+2")
    assert ended(shared, f"test:{job}:sleep").ended.reason == "walltime"
