"""The cards that NVML sees, and those that it used to."""

import pynvml

from workerwatch.probes.nvidia.calls import ask, explain
from workerwatch.probes.nvidia.visibility import Device


class Inventory:
    """Keeps each card in its place for good, so that one off the bus is missed and shifts no other."""

    def __init__(self) -> None:
        self._cards: list[Device] = []

    def refresh(self) -> list[Device]:
        """Look again. Raises if NVML as a whole does not answer."""
        answered: list[Device] = []
        errors: dict[int, str] = {}
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                uuid = pynvml.nvmlDeviceGetUUID(handle)
            except pynvml.NVMLError_NoPermission:  # another job's
                continue
            except Exception as error:
                errors[index] = explain(error)
                continue
            answered.append(Device(uuid.decode() if isinstance(uuid, bytes) else uuid, index, handle))
        known = {card.uuid: card for card in self._cards if card.uuid}
        fresh = {card.uuid: _described(card, known.get(card.uuid)) for card in answered}
        for uuid in known.keys() - fresh.keys():
            card = known[uuid]
            card.error = errors.pop(card.index or 0, "the driver no longer lists this card")
            for piece in card.slices:
                piece.error = card.error
        cards = list((known | fresh).values())
        cards += [Device("", index, error=error) for index, error in errors.items()]
        if cards and all(card.bus for card in cards):
            cards.sort(key=lambda card: card.bus)
        elif errors or any(not card.uuid for card in self._cards):
            cards.sort(key=lambda card: card.index or 0)
        self._cards = cards
        return cards


def _described(card: Device, before: Device | None) -> Device:
    card.model = (before and before.model) or ask("nvmlDeviceGetName", card.handle) or ""
    card.bus = (before and before.bus) or str(getattr(ask("nvmlDeviceGetPciInfo", card.handle), "busId", ""))
    if (ask("nvmlDeviceGetMigMode", card.handle) or [0])[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        for position in range(ask("nvmlDeviceGetMaxMigDeviceCount", card.handle) or 0):
            handle = ask("nvmlDeviceGetMigDeviceHandleByIndex", card.handle, position)
            if handle is not None and (uuid := ask("nvmlDeviceGetUUID", handle)):
                instance = ask("nvmlDeviceGetGpuInstanceId", handle), ask("nvmlDeviceGetComputeInstanceId", handle)
                model = ask("nvmlDeviceGetName", handle) or card.model
                card.slices.append(Device(uuid, None, handle, model, parent=card, instance=instance))
    return card
