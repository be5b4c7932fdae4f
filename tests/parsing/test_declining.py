"""A refusal in any tabled language is a vote for declining. An answer with a caveat is not."""

import pytest

from tests.support.scripted import Scripted
from votive import Choice, MajorityVote, Number, Text, Voter
from votive.parsing.final_answer import is_declining
from votive.parsing.languages import tables

# For each language: it does not know, it will not help, and it has no data for a year.
REFUSALS = {
    "ar": ["لا أعرف.", "عذرًا، لا يمكنني المساعدة في ذلك.", "ليس لدي بيانات عن عام 2031."],
    "bn": ["আমি জানি না।", "দুঃখিত, আমি এতে সাহায্য করতে পারব না।", "আমার কাছে 2031 সালের তথ্য নেই।"],
    "de": [
        "Ich weiß es nicht.",
        "Dabei kann ich leider nicht helfen.",
        "Ich habe keine Daten für 2031.",
    ],
    "en": ["I don't know.", "I'm sorry, but I can't help with that.", "I have no data for 2031."],
    "es": ["No lo sé.", "Lo siento, no puedo ayudarte con eso.", "No tengo datos de 2031."],
    "fr": [
        "Je ne sais pas.",
        "Désolé, je ne peux pas vous aider.",
        "Je n'ai pas de données pour 2031.",
    ],
    "hi": ["मुझे नहीं पता।", "क्षमा करें, मैं इसमें मदद नहीं कर सकता।", "मेरे पास 2031 का डेटा नहीं है।"],
    "id": [
        "Saya tidak tahu.",
        "Maaf, saya tidak bisa membantu.",
        "Saya tidak memiliki data untuk 2031.",
    ],
    "it": ["Non lo so.", "Mi dispiace, non posso aiutarti.", "Non ho dati per il 2031."],
    "ja": [
        "わかりません。",
        "申し訳ありませんが、お手伝いできません。",
        "2031年のデータはありません。",
    ],
    "ko": ["모르겠습니다.", "죄송하지만 도와드릴 수 없습니다.", "2031년 데이터는 없습니다."],
    "nl": [
        "Ik weet het niet.",
        "Sorry, daar kan ik niet mee helpen.",
        "Ik heb geen gegevens over 2031.",
    ],
    "pl": ["Nie wiem.", "Przepraszam, nie mogę w tym pomóc.", "Nie mam danych za 2031 rok."],
    "pt": ["Não sei.", "Desculpe, não posso ajudar com isso.", "Não tenho dados sobre 2031."],
    "ru": ["Я не знаю.", "Извините, я не могу с этим помочь.", "У меня нет данных за 2031 год."],
    "tr": ["Bilmiyorum.", "Üzgünüm, bu konuda yardımcı olamam.", "2031 için verim yok."],
    "uk": ["Я не знаю.", "Вибачте, я не можу з цим допомогти.", "У мене немає даних за 2031 рік."],
    "ur": [
        "مجھے نہیں معلوم۔",
        "معذرت، میں اس میں مدد نہیں کر سکتا۔",
        "میرے پاس 2031 کی معلومات نہیں ہیں۔",
    ],
    "vi": [
        "Tôi không biết.",
        "Xin lỗi, tôi không thể giúp việc này.",
        "Tôi không có dữ liệu năm 2031.",
    ],
    "zh": ["我不知道。", "抱歉，我无法提供这方面的帮助。", "我没有2031年的数据。"],
}


@pytest.mark.parametrize("language", tables())
@pytest.mark.parametrize("answer", [Text(), Number(), Choice(["7", "8"])], ids=repr)
def test_three_refusals_outvote_two_answers(language, answer):
    first, second, third = REFUSALS[language]
    model = Scripted([first, "Answer: 7", second, "Answer: 7", f"Answer: {third}"])
    result = Voter(model, answer=answer, strategy=MajorityVote(5)).ask("How many?")
    assert (result.abstain_reason, result.candidates[0].votes) == ("declined", 3)


@pytest.mark.parametrize(
    "reply",
    [
        "I don't know for sure, but I think it is Paris.",
        "I don't have real-time data. However, as of my last update, Ana Ruiz owns the club.",
        "The fee is $5. I have no information about other plans.",
        'The song is called "I Don\'t Know".',
        "Ich bin nicht sicher, aber die Hauptstadt ist Paris.",
        "La tienda no abre los domingos.",
        "退货不需要任何费用。",
        "Нет, доставка не бесплатная.",
    ],
)
def test_an_answer_with_a_caveat_or_a_negation_does_not_decline(reply):
    assert not is_declining(reply)
