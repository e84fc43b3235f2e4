"""A real one-node Slurm. It has no authentication, so it runs only where there is nothing but loopback."""

import contextlib
import getpass
import subprocess

import psutil

from tests.support.processes import Process, environment, free_port, program, wait_until


class Slurm:
    """A context manager. Slurm's commands find it through `variables`."""

    def __init__(self, folder):
        up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
        assert up == {"lo"}, "start this inside tests.support.peers.isolated"
        for name in ("state", "spool"):
            (folder / name).mkdir(parents=True)
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "SlurmdPort": free_port(),
            "SlurmUser": getpass.getuser(),
            "SlurmdUser": getpass.getuser(),
            "AuthType": "auth/none",
            "CredType": "cred/none",
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool",
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "slurmd.pid",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "MailProg": "/bin/true",
            "MessageTimeout": 5,
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0",
            "ReturnToService": 2,
            "NodeName": "n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=8",
            "PartitionName": "debug Nodes=n1 Default=YES MaxTime=INFINITE State=UP",
        }
        (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        self._environment = environment(**self.variables)
        self.controller = Process([program("slurmctld"), "-D"], folder / "slurmctld.log", self._environment)
        self._node = Process([program("slurmd"), "-D", "-N", "n1"], folder / "slurmd.log", self._environment)

    def run(self, *command):
        """The output of one of Slurm's commands."""
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, check=True).stdout.strip()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.controller)
            stack.enter_context(self._node)
            wait_until(lambda: self.run("sinfo", "-h", "-o", "%t") == "idle", ignore=subprocess.CalledProcessError)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()
