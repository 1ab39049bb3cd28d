"""Texts to tokenize."""

import random

PROSE = [
    "The ship's load line shows how deep she may sit. I'M sure they'LL say it'ſ 1,234,567.89 t.",
    "Größe, Straße, naïve café, cafe\u0301, Ångström \u212b, İstanbul ışık, ǅ ﬁn ½ x² Ⅷ",
    "Грузовая марка судна. Η γραμμή φόρτωσης ΟΔΟΣ. Բեռնագիծ. სატვირთო ხაზი",
    "载重线标明船舶的最大吃水。満載喫水線は、ふねのマークです。ｶﾞｷﾞ １２３ 𠮷野家",
    "만재 흘수선 \u1112\u1161\u11ab\u1100\u1173\u11af 가\u11a7 각\u11a8",
    "خط التحميل ١٢٣٤ ﷺ קַו טְעִינָה \u200f\u202bשלום\u202c",
    "जहाज़ की भार रेखा \u0958\u095b ४२ কার্গো \u09c7\u09be கப்பல் เส้นแนวน้ำบรรทุก ๑๒ ກ\u0ebaຸ ཀ\u0f73",
    "Đường nước chở hàng, e\u0302\u0323 e\u0323\u0302 \u0301a a\u0315\u0300\u05ae\u0300 \U0001d160",
    "🚢⚓️ 👩🏽‍🔬👨‍👩‍👧‍👦 🇳🇴🇯🇵 1️⃣ 🫠\ufffd\U0010ffff",
    'def load(x):\n\tif x >= 0x1F:\r\n        return {"a": [1, 2]}  # ok\n\n\n//to\n/HTTPServerId',
    "a   b \n d\n \n\te\u00a0f\u2003\u2003g\u3000h\u0085i\u2028j\x0b\x0c\x1c\x1fk\u200b \ufeff  ",
    "a\u180eb \u180e c\u180e\u180e \n\u180e\n \u180e",
    "\x00\x01\x04\x7f ▁ ▁▁word▁ Ġthe Ċ <0x0A> <unk> <s",
]
EDGES = ["", " ", "  ", "\n", "a", " a", "a ", "▁", "'s", "7", "-" * 300, " " * 300, "ab" * 300]
GLUE = ["", "", " ", " ", "  ", "\n", "\r\n", "\t", " \n ", "_", "x", "é", "1", ".", "-", "--", "▁"]

# Blocks in which no letter or number is newer than Unicode 14, which Debian 12's PCRE2 knows.
BLOCKS = [
    (0x00, 0x7F),
    (0x20, 0x7E),
    (0x80, 0x2FF),
    (0x300, 0x36F),
    (0x370, 0x7FF),
    (0x900, 0xBFF),
    (0x1100, 0x11FF),
    (0x1D00, 0x27FF),
    (0x3000, 0x9FFF),
    (0xAC00, 0xD7FF),
    (0xF900, 0xFFFF),
    (0x1D400, 0x1D7FF),
    (0x1F100, 0x1FAFF),
]


def random_texts(seed, count, tokens=()):
    """Mixes of words, white space, random characters, and `tokens` whole and cut short."""
    rng = random.Random(seed)
    words = " ".join(PROSE).split(" ")

    def part():
        kind = rng.random()
        if tokens and kind < 0.25:
            token = rng.choice(tokens)
            return token if kind < 0.2 else token[:-1]
        if kind < 0.6:
            return rng.choice(words)
        block = rng.choice(BLOCKS)
        return "".join(chr(rng.randint(*block)) for _ in range(rng.randint(1, 4)))

    return [
        "".join(rng.choice(GLUE) + part() for _ in range(rng.randint(1, 12))) + rng.choice(GLUE)
        for _ in range(count)
    ]
