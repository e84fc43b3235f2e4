"""The order of phases: against RADICAL-Pilot's recorded answers, and over updates in any order."""

import json
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import PATIENCE, wait_until
from workerwatch.pilots import phases as client_phases
from workerwatch.pilots.phases import FINAL, PHASES
from workerwatch.wire import Ended, Observation, Reason, Report, Request
from workerwatch_registry.model import phases, usage
from workerwatch_registry.model.lifecycle import apply
from workerwatch_registry.model.updates import Clock, Context, Sender

TABLE = json.loads(Path(__file__).with_name("transitions.json").read_text())["transitions"]
CONTEXT = Context(3600, 0.05, lambda _, task: task, lambda _: {}, lambda _: None)


def play(updates):
    worker, events, increments = None, [], []
    for second, update in enumerate([Observation("p", create=True, phase="NEW"), *updates]):
        outcome = apply(worker, update, Sender(), Clock(1000.0 + second), CONTEXT)
        worker, events, increments = outcome.record, events + outcome.events, increments + outcome.increments
    return worker, events, increments


def announced(events):
    return [(event.phase, event.inferred) for event in events if event.kind == "phase"]


def test_every_pair_of_phases_goes_as_in_radical_pilot_but_for_repeats_and_conflicts(registry, manager):
    assert len(TABLE) == 64
    pairs = {f"{row['current']}>{row['target']}": row for row in TABLE}
    heard = {uid: [] for uid in pairs}
    manager.register_callback(lambda pilot, state: heard[pilot.uid].append(state))

    def move(column):
        updates = [Observation(uid, source=manager.uid, phase=row[column]) for uid, row in pairs.items()]
        assert registry.client.observe(updates).refused == []

    registry.client.observe([Observation(uid, source=manager.uid, phase="NEW") for uid in pairs])
    move("current")
    before = {uid: len(registry.client.worker(uid).phases) - 1 for uid in pairs}
    move("target")
    states = {info.worker: info.phase for info in registry.client.workers()}
    assert states == {uid: row["state"] for uid, row in pairs.items()}
    conflicts = sum(row["current"] != row["target"] and {row["current"], row["target"]} <= {*FINAL} for row in TABLE)
    assert registry.metrics().total("phase_conflicts_total") == conflicts == 6

    # Ending them all shows that nothing more was on its way.
    registry.client.observe([Observation(uid, phase="CANCELED") for uid in pairs])
    wait_until(lambda: len(manager.list_pilots()) == 64)
    manager.wait_pilots(timeout=PATIENCE)
    for uid, row in pairs.items():
        expected = [] if row["current"] == row["target"] else row["callbacks"]
        assert heard[uid][before[uid] :] == expected + ([] if row["state"] in FINAL else ["CANCELED"]), uid


def said(update):
    """The phase that an update stands for."""
    if isinstance(update, Observation):
        return update.phase
    return "PMGR_ACTIVE" if update.ended is None else client_phases.final_phase(update.ended.reason)


@st.composite
def shuffled_updates(draw):
    """What a launcher and a pilot might send, in any order and more than once."""
    launcher = [Observation("p", phase=phase) for phase in draw(st.lists(st.sampled_from(PHASES), max_size=8))]
    pilot = [Report("p", session="s", sequence=number) for number in range(draw(st.integers(0, 3)))]
    if reason := draw(st.sampled_from([None, *get_args(Reason)])):
        pilot.append(Report("p", session="s", sequence=9, ended=Ended(reason)))
    return draw(st.permutations((launcher + pilot) * draw(st.integers(1, 2))))


@settings(max_examples=400, deadline=None, database=None)
@given(shuffled_updates())
def test_phases_come_once_and_in_order_however_updates_are_shuffled(updates):
    worker, events, increments = play(updates)
    first_final = next((index for index, update in enumerate(updates) if said(update) in FINAL), None)
    counted = updates if first_final is None else updates[: first_final + 1]
    final = None if first_final is None else said(counted[-1])
    ran = final == "DONE" or any(isinstance(update, Report) for update in counted)
    furthest = 4 if ran else max((PHASES.index(said(u)) for u in counted if said(u) not in FINAL), default=0)
    expected = [*PHASES[: furthest + 1], *filter(None, [final])]

    assert [phase for phase, _ in announced(events)] == [change.phase for change in worker.phases] == expected
    told = {said(update) for update in counted} | {"NEW"} | {"PMGR_ACTIVE" for u in counted if isinstance(u, Report)}
    assert all(inferred for phase, inferred in announced(events) if phase not in told)
    assert announced(events)[-1][1] is False
    assert (worker.state == "ended") == (final is not None)
    assert sum(event.kind == "ended" for event in events) == (final is not None)
    assert sum(increment.group == usage.ENDS for increment in increments) == (final is not None)
    if final:
        assert client_phases.final_phase(worker.ended.reason) == final
    assert announced(play([*updates, *updates])[1]) == announced(events)


def test_a_replayed_start_is_marked_and_stays_out_of_the_time_spent_pending():
    _, events, increments = play([Observation("p", phase="DONE")])
    assert announced(events) == [("NEW", False), *((phase, True) for phase in PHASES[1:5]), ("DONE", False)]
    assert not [increment for increment in increments if increment.group == usage.STARTS]
    _, _, increments = play([Observation("p", request=Request("slurm")), Report("p")])
    assert [(i.labels, tuple(i.amounts)) for i in increments if i.group == usage.STARTS] == [(("", "slurm"), (1, 2))]


@pytest.mark.parametrize("reason", ["failed", "walltime", "canceled"])
def test_a_pilot_that_dies_of_a_cancel_is_canceled_whatever_it_took_the_signal_for(reason):
    worker, _, _ = play([Report("p"), Observation("p", cancel=True), Report("p", ended=Ended(reason))])
    assert (worker.phase, worker.ended.reason) == ("CANCELED", "canceled")


def test_a_late_exit_code_completes_an_end_without_changing_it():
    worker, events, _ = play([Observation("p", phase="FAILED"), Report("p", ended=Ended("failed", 7))])
    assert (worker.phase, worker.ended.exit_code, sum(e.kind == "ended" for e in events)) == ("FAILED", 7, 1)


@pytest.mark.parametrize("reason", get_args(Reason))
def test_client_and_registry_agree_on_final_phases(reason):
    assert client_phases.final_phase(reason) == phases.final_phase("NEW", reason)
