import base64
import io

import PIL.Image
import pytest

from votive import Image, Message, Question, ToolCall, VotiveError


def encoded(kind):
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (4, 4), "red").save(buffer, format=kind)
    return buffer.getvalue()


def test_context_and_instruction_join_the_last_user_turn_and_stay_text():
    chat = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "{x} %s?")]
    messages = Question(chat, context=["{0}", "$HOME"]).messages("Say {it}.")
    assert [message.content for message in messages[:3]] == ["Be brief.", "Hi", "Hello"]
    assert messages[3].content == "Context:\n{0}\n\n$HOME\n\nQuestion: {x} %s?\n\nSay {it}."


def test_without_an_instruction_the_prompt_is_sent_as_it_is():
    assert Question("Why?").messages() == (Message("user", "Why?"),)


def test_a_lone_passage_or_image_stands_for_a_list_of_one():
    question = Question("What?", context="A passage.", images="https://example.com/a.png")
    assert question.context == ("A passage.",)
    assert question.messages()[0].images == (Image(url="https://example.com/a.png"),)


def test_a_message_goes_to_a_dict_and_back():
    messages = [
        Message("user", "Look.", images=[encoded("PNG")]),
        Message("assistant", tool_calls=[ToolCall(name="f", arguments={"a": 1}, id="c1")]),
        Message("tool", "2", tool_call_id="c1"),
    ]
    assert [Message.parse(message.to_dict()) for message in messages] == messages


def test_a_message_from_outside_cannot_name_a_local_file(tmp_path):
    path = tmp_path / "private.png"
    path.write_bytes(encoded("PNG"))
    part = {"type": "image_url", "image_url": {"url": str(path)}}
    with pytest.raises(VotiveError, match="http"):
        Message.parse({"role": "user", "content": [part]})


@pytest.mark.parametrize(
    ("kind", "media_type"),
    [("PNG", "png"), ("JPEG", "jpeg"), ("GIF", "gif"), ("WEBP", "webp"), ("BMP", "png")],
)
def test_an_images_type_comes_from_its_bytes_not_its_name(tmp_path, kind, media_type):
    path = tmp_path / "picture.jpg"
    path.write_bytes(encoded(kind))
    assert Image.load(path).media_type == f"image/{media_type}"


def test_a_pil_image_and_a_data_url_load():
    loaded = Image.load(PIL.Image.new("CMYK", (3, 2)))
    assert PIL.Image.open(io.BytesIO(loaded.data)).size == (3, 2)
    assert Image.load(f"data:image/png;base64,{base64.b64encode(loaded.data).decode()}") == loaded


def test_an_image_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(60_000_000)
    with pytest.raises(VotiveError, match="50 MB"):
        Image.load(tmp_path / "huge.png")
