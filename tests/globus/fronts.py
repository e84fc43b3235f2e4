"""The two ways in, as tests drive them: Harvester's calls to the plugin, and a folder for the bridge."""

import ast
import json
import shlex
from types import SimpleNamespace

from tests.support.processes import WORKERWATCH, Process, cli, environment
from workerwatch.bridges.harvester import GlobusComputeMonitor


def read_json(path):
    return json.loads(path.read_text())


def read_stdout(folder):
    return ast.literal_eval((folder / "stdout.txt").read_text())


def output_option(**names):
    return "-o " + shlex.quote(repr(names))


class Workspec(SimpleNamespace):
    def get_access_point(self):
        return str(self.folder)

    def report(self, job):
        return read_json(self.job_folder(job) / "jobReport.json")

    def staged(self, job):
        return [entry["path"] for entry in read_json(self.job_folder(job) / "event_status.dump.json")[str(job)]]

    def job_folder(self, job):
        return self.folder / str(job) if self.mapType == "ManyToOne" else self.folder


class Harvester:
    """What Harvester gives a monitor plugin. Worker 1's jobs are 101, 102 and so on."""

    def __init__(self, globus, folder):
        self.globus, self.folder = globus, folder
        self.workers, self.jobs, self.settings = {}, {}, {}

    def worker(self, *states, jobs=None, parameters=None):
        """By default, job N's result goes to the output `N.out`."""
        number = len(self.workers) + 1
        ids = [100 * number + n + 1 for n in range(len(states) if jobs is None else jobs)]
        tasks = [self.globus.add(state) for state in states]
        self.workers[number] = worker = Workspec(
            workerID=number,
            batchID=json.dumps(tasks),
            tasks=tasks,
            pandaid_list=ids,
            computingSite="SITE",
            status="submitted",
            mapType="ManyToOne" if len(ids) > 1 else "OneToOne",
            folder=self.folder / str(number),
        )
        worker.folder.mkdir(parents=True)
        texts = parameters or [output_option(result=f"{job}.out") for job in ids]
        self.jobs[number] = [
            SimpleNamespace(PandaID=job, jobParams={"jobPars": text, "scopeOut": "user.a,user.a,user.a"})
            for job, text in zip(ids, texts, strict=True)
        ]
        return worker

    def get_jobs_with_worker_id(self, worker_id, locked_by, with_file=False, only_running=False, slim=False):
        assert locked_by is None and not slim  # a lock would be left behind, and a slim job has no parameters
        return self.jobs[worker_id][::-1]

    def get_worker_with_id(self, worker_id):
        return self.workers.get(worker_id)

    def check(self, *workers):
        plugin = GlobusComputeMonitor(dbInterface=SimpleNamespace(dbProxy=self), queueName="Q", **self.settings)
        checked, answers = plugin.check_workers(list(workers))
        assert checked is True and len(answers) == len(workers)
        return answers

    def statuses(self, *workers):
        return [status for status, _ in self.check(*workers)]


class Bridge:
    """`workerwatch bridge globus` on a folder. Its batches write under `out`."""

    def __init__(self, globus, folder, url):
        self.globus, self.url = globus, url
        self.batches, self.out, self.log = folder / "batches", folder / "out", folder / "bridge.log"
        self.batches.mkdir()

    def batch(self, worker, *states):
        """Writes WORKER.json and returns its tasks. Job N's result goes to `N.out`."""
        tasks = [self.globus.add(state) for state in states]
        jobs = [{"job": str(n), "task": task, "outputs": {"result": f"{n}.out"}} for n, task in enumerate(tasks, 101)]
        draft = self.batches / "draft"
        draft.write_text(json.dumps({"worker": worker, "site": "S", "directory": str(self.out / worker), "jobs": jobs}))
        draft.replace(self.batches / f"{worker}.json")
        return tasks

    def arguments(self, *options):
        return ["bridge", "globus", "--batches", self.batches, "--url", self.url, *options]

    def once(self, *options, **variables):
        return cli(*self.arguments("--once", *options), **self.globus.variables | variables)

    def process(self, *options):
        command = [WORKERWATCH, *self.arguments("--interval", "0.7", *options)]
        return Process(command, self.log, environment(**self.globus.variables))
