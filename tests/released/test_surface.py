from pathlib import Path

from tests.released import surface
from tests.released.outcomes import assert_holds, stored

CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")

# These went on purpose, with their members.
REMOVED_FROM_ADAPTERS = {
    *("ABSTAIN_MESSAGE", "AnyReply", "ChatCall", "ReplyPolicy", "ShownReply", "ToolArguments"),
    *("abstain_sentence", "build_voter", "check_count", "check_passages_from", "find_passages"),
    *("check_stream_first", "read_tool_choice", "require_extra", "tool_report", "usage_by_model"),
    *("vote_metadata", "with_tools"),
}


def required(entries):
    return {name for name, facts in entries.items() if not facts.get("optional")}


def is_removed(name):
    return name.startswith("votive.adapters.") and name.split(".")[2] in REMOVED_FROM_ADAPTERS


def test_every_public_name_keeps_its_kind_and_its_arguments():
    today = surface.names()
    released = {name: facts for name, facts in stored("names.json").items() if not is_removed(name)}
    # This default changed on purpose. A saved Voter names its own.
    unsupported = released["votive.ClaimCheck"]["arguments"]["unsupported"]
    unsupported["default"] = unsupported["default"].replace("flag", "retry")
    assert_holds(today, released, "names")
    # Only votive builds these, so they may gain a field.
    for name in ("votive.analysis.Diagnosis", "votive.analysis.Recommendation"):
        del released[name]
    for name, facts in released.items():
        arguments = today[name].get("arguments", {})
        assert required(arguments) <= required(facts.get("arguments", {})), name


def test_the_changelog_lists_each_name_that_was_removed():
    assert not [name for name in REMOVED_FROM_ADAPTERS if f"`{name}`" not in CHANGELOG]


def test_every_command_keeps_its_flags():
    today, released = surface.commands(), stored("commands.json")
    for name, flags in released.items():
        for flag, facts in flags.items():
            # A flag that can now be repeated still works when it is given once.
            if today[name].get(flag, {}).get("repeatable"):
                facts["repeatable"] = True
    assert_holds(today, released, "commands")
    for name, flags in released.items():
        assert required(today[name]) <= required(flags), name
