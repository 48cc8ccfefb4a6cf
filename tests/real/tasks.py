"""Tasks for `make eval`: one call of the right tool, and then an answer from its result.

A model wrote them. The prompt of `prompt_tools` may be tuned on TUNING, and never on HELD_OUT.
"""

from typing import NamedTuple


class Task(NamedTuple):
    question: str
    tool: str
    arguments: dict  # a string is right if the model's value contains it, in any case
    result: str
    fact: str  # of the result, which the answer must have


class TaskSet(NamedTuple):
    tools: list  # all are offered for each task
    tasks: list


def tool(name, description, /, **types):
    properties = {key: {"type": kind} for key, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def tasks(name, *rows):
    return [Task(question, name, *rest) for question, *rest in rows]


TUNING = TaskSet(
    [
        tool("get_weather", "Get the current weather in a city.", city="string"),
        tool("get_stock_price", "Get the latest price of a share.", symbol="string"),
        tool("read_file", "Read a text file.", path="string"),
        tool("order_status", "Look up an order by its number.", order_id="integer"),
    ],
    [
        *tasks(
            "get_weather",
            ("What is the weather in Paris?", {"city": "Paris"}, '{"celsius": 17}', "17"),
            ("How warm is it in Lima now?", {"city": "Lima"}, '{"celsius": 23}', "23"),
            ("I am off to Oslo. What is the sky like?", {"city": "Oslo"}, "Fog", "fog"),
            ("Temperature in Cairo, please.", {"city": "Cairo"}, "38 degrees", "38"),
        ),
        *tasks(
            "get_stock_price",
            ("What does MSFT trade at?", {"symbol": "MSFT"}, '{"usd": 412}', "412"),
            ("Give me the share price of NVDA.", {"symbol": "NVDA"}, "131 USD", "131"),
            ("How much is one share of IBM?", {"symbol": "IBM"}, '{"usd": 228}', "228"),
            ("Check TSLA for me.", {"symbol": "TSLA"}, '{"price": 349}', "349"),
        ),
        *tasks(
            "read_file",
            ("What is in notes.txt?", {"path": "notes.txt"}, "Buy parsnips.", "parsnips"),
            ("Which port does app.ini set?", {"path": "app.ini"}, "port = 7431", "7431"),
            ("Read todo.md and say what is next.", {"path": "todo.md"}, "- Fix gate", "gate"),
            ("Who is named in OWNERS.txt?", {"path": "OWNERS.txt"}, "Marisol", "Marisol"),
        ),
        *tasks(
            "order_status",
            ("Where is order 5521?", {"order_id": 5521}, '{"now_in": "Leipzig"}', "Leipzig"),
            ("When will my order 90 come?", {"order_id": 90}, "Due on Thursday", "Thursday"),
            ("Status of order number 314?", {"order_id": 314}, '{"state": "packed"}', "packed"),
            ("Who delivers order 77?", {"order_id": 77}, '{"carrier": "Hermes"}', "Hermes"),
        ),
    ],
)

HELD_OUT = TaskSet(
    [
        tool("find_contact", "Find a person's phone number.", name="string"),
        tool("next_train", "Find the next train.", origin="string", destination="string"),
        tool("count_stock", "Count how many of an item are in the warehouse.", item="string"),
        tool("get_ticket", "Fetch a support ticket.", number="integer"),
        tool("run_shell", "Run a shell command and return its output.", command="string"),
    ],
    [
        *tasks(
            "find_contact",
            ("What is Priya's phone number?", {"name": "Priya"}, '{"phone": "555-0142"}', "0142"),
            ("I need to ring Tomasz.", {"name": "Tomasz"}, "555-0177", "0177"),
            ("Look up the number of Aiko.", {"name": "Aiko"}, '{"phone": "555-0119"}', "0119"),
            ("How can I phone Bertrand?", {"name": "Bertrand"}, "Mobile: 555-0163", "0163"),
        ),
        *tasks(
            "next_train",
            (
                "When is the next train from York to Hull?",
                {"origin": "York", "destination": "Hull"},
                '{"departs": "11:47"}',
                "11:47",
            ),
            (
                "I am in Bern and want to go to Basel by rail. When can I leave?",
                {"origin": "Bern", "destination": "Basel"},
                "Leaves at 9:04",
                "9:04",
            ),
            (
                "Which platform for the train to Ghent from Bruges?",
                {"origin": "Bruges", "destination": "Ghent"},
                '{"departs": "10:10", "platform": 14}',
                "14",
            ),
            (
                "Next train Porto to Braga?",
                {"origin": "Porto", "destination": "Braga"},
                '{"departs": "8:35"}',
                "8:35",
            ),
        ),
        *tasks(
            "count_stock",
            ("How many ladders do we have?", {"item": "ladder"}, '{"count": 46}', "46"),
            ("Count the helmets in the warehouse.", {"item": "helmet"}, "212", "212"),
            ("How many kettles are left?", {"item": "kettle"}, '{"count": 83}', "83"),
            ("Tell me our stock of lanterns.", {"item": "lantern"}, "57 in stock", "57"),
        ),
        *tasks(
            "get_ticket",
            ("What is ticket 808 about?", {"number": 808}, "The printer jams.", "printer"),
            ("Who has ticket 12?", {"number": 12}, '{"assignee": "Ingrid"}', "Ingrid"),
            ("Show me support ticket 4096.", {"number": 4096}, "Refund wanted", "refund"),
            ("What priority is ticket 65?", {"number": 65}, '{"priority": "urgent"}', "urgent"),
        ),
        *tasks(
            "run_shell",
            ("Run hostname and tell me the result.", {"command": "hostname"}, "pelican", "pelican"),
            ("Use whoami to see who I am.", {"command": "whoami"}, "deploy7", "deploy7"),
            ("Run pwd. Where am I?", {"command": "pwd"}, "/srv/orchard", "orchard"),
            ("What does uname print?", {"command": "uname"}, "FreeBSD", "FreeBSD"),
        ),
    ],
)
