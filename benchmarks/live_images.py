"""Questions about drawn images, whose answers are known by construction."""

import random

from PIL import Image, ImageDraw

from votive import Number, Question, Text
from votive.analysis import Example

COLOURS = ("red", "green", "blue", "yellow", "purple", "orange")
ONE_WORD = Text(instruction="Answer with one word.")


def count_circles(rng, draw):
    count = rng.randint(1, 7)
    for place in rng.sample(range(16), count):
        x, y = place % 4 * 128 + 24, place // 4 * 128 + 24
        draw.ellipse((x, y, x + 80, y + 80), rng.choice(COLOURS))
    return "How many circles are there?", Number(), count


def tallest_bar(rng, draw):
    colours, heights = rng.sample(COLOURS, 4), rng.sample(range(120, 480, 40), 4)
    for place, (colour, height) in enumerate(zip(colours, heights, strict=True)):
        draw.rectangle((40 + place * 115, 490 - height, 125 + place * 115, 490), colour)
    return "What color is the tallest bar?", ONE_WORD, colours[heights.index(max(heights))]


def colour_of_square(rng, draw):
    colours, square = rng.sample(COLOURS, 4), rng.randrange(4)
    for place, colour in enumerate(colours):
        x, y = place % 2 * 256 + 58, place // 2 * 256 + 58
        (draw.rectangle if place == square else draw.ellipse)((x, y, x + 140, y + 140), colour)
    return "What color is the square?", ONE_WORD, colours[square]


def drawn_questions(count):
    examples = []
    for number in range(count):
        task = (count_circles, tallest_bar, colour_of_square)[number % 3]
        image = Image.new("RGB", (512, 512), "white")
        text, answer, gold = task(random.Random(number), ImageDraw.Draw(image))
        question = Question(text, answer=answer, images=[image], id=f"{task.__name__}-{number}")
        examples.append(Example(question, gold))
    return examples
