"""LangChain's own suites, on the real ChatOpenAI client and a loopback server."""

from types import SimpleNamespace

import httpx
import pytest
from langchain_tests import integration_tests, unit_tests

from langchain_votive import ChatVotive, VotiveTool
from tests.integrations.langchain.providers import PNG, openai
from tests.support.openai_server import OpenAIServer, tool_call
from votive import MajorityVote

pytestmark = pytest.mark.filterwarnings("ignore:ChatVotive ignores")


def obliging(body, index):
    """Calls the first tool with the question, or 3 for a number, and then answers."""
    if not body.get("tools") or body["messages"][-1]["role"] == "tool":
        return "Hello there.\nAnswer: hello"
    asked = str(body["messages"][-1]["content"])
    function = body["tools"][0]["function"]
    arguments = {
        name: 3 if schema.get("type") == "integer" else asked
        for name, schema in function["parameters"].get("properties", {}).items()
    }
    return tool_call(function["name"], arguments, id=f"call_{index}")


@pytest.fixture(scope="module")
def inner():
    with OpenAIServer(obliging) as server:
        yield openai(server)


@pytest.fixture(autouse=True)
def on_loopback(request, inner, monkeypatch):
    request.cls.params = {"voter": inner, "strategy": MajorityVote(3)}
    # The image tests would download their picture.
    monkeypatch.setattr(httpx, "get", lambda *_, **__: SimpleNamespace(content=PNG))


class Chat:
    chat_model_class = ChatVotive
    supports_image_inputs = supports_image_urls = supports_image_tool_message = True
    supports_anthropic_inputs = True
    supports_model_override = False

    @property
    def chat_model_params(self):
        return self.params


class Tool:
    tool_constructor = VotiveTool

    @property
    def tool_constructor_params(self):
        return self.params

    @property
    def tool_invoke_params_example(self):
        return {"question": "What is the greeting?"}


class TestChatModelUnit(Chat, unit_tests.ChatModelUnitTests):
    pass


class TestChatModelIntegration(Chat, integration_tests.ChatModelIntegrationTests):
    pass


class TestToolUnit(Tool, unit_tests.ToolsUnitTests):
    pass


class TestToolIntegration(Tool, integration_tests.ToolsIntegrationTests):
    pass
