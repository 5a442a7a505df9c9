import base64
import struct
import time
import uuid
from urllib.parse import unquote

import pytest
import segno


def test_the_time_is_now_in_the_zone_asked_for(use):
    before, told = int(time.time()), use("get_time", timezone="asia/kathmandu")
    assert before <= told["unix"] <= time.time()
    assert (told["timezone"], told["time"][-6:]) == ("Asia/Kathmandu", "+05:45")


def test_a_time_is_converted_across_a_day_and_summer_time(use):
    told = use("get_time", time="2024-07-01T23:30", from_timezone="America/New_York", timezone="Europe/Paris")
    assert (told["time"], told["weekday"]) == ("2024-07-02T05:30:00+02:00", "Tuesday")


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("1 + 2 * 3^2", 19),
        ("0.1 + 0.2", 0.3),
        ("-2 ** 2 % 7", 3),
        ("2**64 + 1", 18446744073709551617),
        (" max(sqrt(16), factorial(3)) /\n round(pi)", 2),
    ],
)
def test_arithmetic(use, expression, result):
    assert use("calculate", expression=expression) == {"result": result}


@pytest.mark.parametrize(
    ("tool", "arguments", "fault"),
    [
        ("calculate", {"expression": "9**9**9"}, "too large"),
        ("calculate", {"expression": "factorial(10**9)"}, "too large"),
        ("calculate", {"expression": "round(5, -10**9)"}, "too large"),
        ("calculate", {"expression": "1e308 * 10"}, "too large"),
        ("calculate", {"expression": "1 / 0"}, "divides by zero"),
        ("calculate", {"expression": "(-8) ** 0.5"}, "not a real number"),
        ("calculate", {"expression": "pi.real"}, "not an expression"),
        ("calculate", {"expression": "print(1)"}, "not an expression"),
        ("calculate", {"expression": "-" * 999 + "1"}, "nested too deeply"),
        ("get_time", {"timezone": "Europe/Pariss"}, "such as Europe/Paris"),
        ("get_time", {"timezone": "../zone.tab"}, "no time zone"),
        ("get_time", {"time": "2024-07-01T12:00"}, "either an offset"),
        ("get_time", {"time": "2024-03-31T02:30", "from_timezone": "Europe/Paris"}, "clocks change"),
        ("get_time", {"time": "tomorrow"}, "ISO 8601"),
        ("decode_base64", {"base64": "not base64!"}, "not base64"),
        ("convert_color", {"color": "rgb(256, 0, 0)"}, "out of range"),
        ("convert_color", {"color": "hsl(nan, 0%, 0%)"}, "not a colour"),
        ("make_qr_code", {"text": "é" * 2000}, "at most 2331 bytes"),
        ("hash_text", {"text": "a", "salt": "b"}, "'salt' was unexpected"),
    ],
)
def test_bad_input_is_explained(use, tool, arguments, fault):
    assert fault in use(tool, **arguments)["error"]


def test_uuids_differ(use):
    made = use("generate_uuid", count=3.0)["uuids"]
    assert [uuid.UUID(each).version for each in set(made)] == [4, 4, 4]


def test_hashes_match_the_published_vectors(use):
    assert use("hash_text", text="abc")["hex"].startswith("ba7816bf8f01cfea414140de5dae2223")
    assert use("hash_text", text="", algorithm="md5")["hex"] == "d41d8cd98f00b204e9800998ecf8427e"


def test_base64_in_both_alphabets(use):
    assert use("encode_base64", text="é?>>")["base64"] == "w6k/Pj4="
    assert use("encode_base64", text="é?>>", url_safe=True)["base64"] == "w6k_Pj4="
    assert use("decode_base64", base64="w6k_\nPj4") == {"text": "é?>>"}
    assert use("decode_base64", base64="/w==") == {"hex": "ff"}


@pytest.mark.parametrize(
    "color", ["#639", "RGB(102 51 153)", "hsl(-90deg, 50%, 40%)", "hsv(270, 66.667, 60)"]
)
def test_each_form_of_a_colour_gives_all_the_others(use, color):
    assert use("convert_color", color=color) == {
        "hex": "#663399",
        "rgb": "rgb(102, 51, 153)",
        "hsl": "hsl(270, 50%, 40%)",
        "hsv": "hsv(270, 66.7%, 60%)",
    }


def test_a_colour_keeps_its_alpha(use):
    assert use("convert_color", color="rgb(255 0 0 / 50%)")["hex"] == "#ff000080"


def test_a_qr_code_is_an_image_of_the_text(use):
    kind, _, data = use("make_qr_code", text="héllo", scale=2)["data_url"].partition(",")
    assert kind == "data:image/png;base64"
    assert struct.unpack(">II", base64.b64decode(data)[16:24]) == (58, 58)  # 21 squares and a margin of 4
    drawn = unquote(use("make_qr_code", text="héllo", format="svg")["data_url"])
    path = segno.make_qr("héllo".encode(), error="M").svg_inline().rpartition(' d="')[2].partition('"')[0]
    assert path in drawn
