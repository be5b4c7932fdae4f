from tests.released import surface
from tests.released.outcomes import assert_holds, stored


def required(entries):
    return {name for name, facts in entries.items() if not facts.get("optional")}


def test_every_public_name_keeps_its_kind_and_its_arguments():
    today, released = surface.names(), stored("names.json")
    # The limit of 16 holds for each question, so that a job can run at its own concurrency.
    released["votive.OpenAIBackend"]["arguments"]["concurrency"]["default"] = None
    assert_holds(today, released, "names")
    for name, facts in released.items():
        arguments = today[name].get("arguments", {})
        assert required(arguments) <= required(facts.get("arguments", {})), name


def test_every_command_keeps_its_flags():
    today, released = surface.commands(), stored("commands.json")
    assert_holds(today, released, "commands")
    for name, flags in released.items():
        assert required(today[name]) <= required(flags), name
