"""A long conversation that hides twenty facts among near misses. A model wrote all of it.

The facts and questions were written before any of them was searched for. Keep it so: one that
recall misses is a finding, and is not to be reworded.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import mean
from typing import Any

import omni_nb as omni
from omni_nb.testing import ScriptedModel

WINDOW = 4000


@dataclass(frozen=True)
class Fact:
    text: str
    question: str
    near_misses: tuple[str, str]
    correction: str = ""

    @property
    def statements(self) -> list[str]:
        return [self.text, self.correction] if self.correction else [self.text]

    def is_in(self, request: Any) -> bool:
        """Whether a request's body has the fact word for word, and its correction."""
        sent = "\n".join(message["content"] or "" for message in request["messages"])
        return all(statement in sent for statement in self.statements)


FACTS = [
    Fact(
        "The wedding reception will be held at Thornbury Barn.",
        "Which venue did we pick for the party after we get married?",
        ("My cousin's wedding had a terrible band.", "Phone reception is poor in the old barn."),
        "Thornbury fell through, so the wedding reception is now at the Glasshouse.",
    ),
    Fact(
        "My manager at work is Delphine Aubert.",
        "Who is my boss?",
        ("The manager of our football club resigned.", "My brother's boss never takes a holiday."),
        "After the reorganisation my manager is Kwame Asante, no longer Delphine.",
    ),
    Fact(
        "We keep server logs for 45 days before deleting them.",
        "How long is our log retention period?",
        ("We keep logs for the stove in the shed.", "The server room is far too warm."),
        "Legal changed the rule: server logs must now be kept for 180 days.",
    ),
    Fact(
        "My son Teo has his judo lesson on Wednesdays at five.",
        "When is my boy's martial arts class?",
        ("My son Teo refuses to eat peas.", "My pottery class was cancelled last week."),
        "Teo's judo has been moved to Saturday mornings.",
    ),
    Fact(
        "I am asking 3,200 pounds for my old sailing dinghy.",
        "What price did I put on the boat I'm selling?",
        ("The price of butter has doubled.", "My uncle lives on a canal boat."),
        "Nobody called about the dinghy, so I lowered it to 2,750 pounds.",
    ),
    Fact(
        "My blood group is AB negative.",
        "What type should the hospital use if I need a transfusion?",
        ("The hospital car park is always full.", "My reading group gave a negative review."),
    ),
    Fact(
        "I grew up on a sheep farm outside Invercargill.",
        "Where did I spend my childhood?",
        ("My childhood friend sent me a postcard.", "The tomatoes grew up the fence this year."),
    ),
    Fact(
        "The stopcock for the water is behind the washing machine.",
        "Where do I shut off the mains if a pipe bursts?",
        ("The washing machine is noisy when it spins.", "My grandfather used to smoke a pipe."),
    ),
    Fact(
        "Our home insurance policy number is HX-90417-C.",
        "What reference do I quote to claim for damage to the house?",
        ("My former student asked me for a reference.", "The house next door is up for sale."),
    ),
    Fact(
        "I cannot digest lactose, so I avoid milk and cheese.",
        "Is dairy all right for me?",
        ("There is a dairy farm on my way to work.", "My aunt avoids gluten."),
    ),
    Fact(
        "My doctoral thesis was on the erosion of chalk cliffs.",
        "What did I research for my PhD?",
        ("My niece is thinking about doing a PhD.", "The children drew on the path with chalk."),
    ),
    Fact(
        "We painted the bedroom in a shade called Pigeon Grey.",
        "What colour are the walls where we sleep?",
        ("A pigeon has nested on the balcony.", "The colour printer is out of ink."),
    ),
    Fact(
        "The release branch is frozen every second Thursday at noon.",
        "When is the cutoff for merging code before we ship?",
        ("The pond was frozen on Thursday.", "The code review took all afternoon."),
    ),
    Fact(
        "My grandmother's maiden name was Szczepanik.",
        "What was my granny's surname before she married?",
        ("My grandmother made wonderful plum jam.", "People always misspell my surname."),
    ),
    Fact(
        "I broke my left wrist snowboarding in 2019.",
        "Which bone have I fractured?",
        ("The dog buried a bone in the lawn.", "I broke the teapot this morning."),
    ),
    Fact(
        "I volunteer at the food bank on Carver Road once a month.",
        "What charity work do I do?",
        ("The bank on the high street has closed.", "I found a lamp in a charity shop."),
    ),
    Fact(
        "My bicycle's tyres need to be pumped to 85 psi.",
        "How much air pressure does my bike take?",
        ("There is a lot of pressure at work lately.", "My neighbour's bike was stolen."),
    ),
    Fact(
        "Our cafe buys its coffee beans from Marlow Roasters.",
        "Who supplies the espresso at our shop?",
        ("I had too much coffee yesterday.", "The shop on the corner sells art supplies."),
    ),
    Fact(
        "I plan to retire at 61 and move to the Azores.",
        "At what age do I want to stop working?",
        ("The doorbell has stopped working.", "Our postman retired last spring."),
    ),
    Fact(
        "My laptop is a ThinkPad X13 running Fedora.",
        "Which operating system is on my computer?",
        ("The heating system is operating again.", "My father's computer is full of adverts."),
    ),
]

SUBJECTS = {
    "cooking": "risotto, knife skills, making cheese, brewing tea, pickling, stock from bones",
    "computing": "compilers, file systems, merge conflicts, log rotation, regular expressions",
    "geology": "volcanoes, glaciers, fossils, plate tectonics, limestone caves, river deltas",
    "art": "colour theory, oil painting, woodcuts, perspective, Gothic cathedrals, portraits",
    "sport": "tennis serves, rowing, rock climbing, road cycling, boxing footwork, cricket",
    "economics": "inflation, pensions, supply chains, auctions, exchange rates, price controls",
    "medicine": "vaccines, antibiotics, anaesthesia, the immune system, migraines, first aid",
    "languages": "Latin verbs, sign language, Japanese writing, loanwords, the origins of names",
    "home repair": "plastering walls, fitting shelves, roof tiles, damp, rewiring, loft insulation",
    "history": "the Aztecs, Viking ships, the Ottoman court, steam railways, Greek city states",
    "mathematics": "prime numbers, probability, knots, calculus, graph theory, infinity",
    "weather": "monsoons, thunderstorms, fog, air masses, the jet stream, forecasting",
    "law": "contracts, copyright, jury trials, wills, tenancy rights, small claims",
    "cinema": "silent films, editing, film scores, animation, screenwriting, stunt work",
}
_PROMPTS = (
    "How would you introduce {topic} to a beginner?",
    "I heard a programme on {topic} last night. What did it probably leave out?",
    "Is there a link between {topic} and {other}?",
    "My colleague says that {topic} is overrated. Do you agree?",
    "I have {number} minutes to give a talk on {topic}. What should I cover?",
    "Where could I read more about {topic}?",
    "What has changed about {topic} in the last {number} years?",
    "We argued about {topic} over dinner. What do people get wrong?",
)
_REPLIES = (
    "Begin with one concrete case of {topic}, and only then turn to the theory behind it.",
    "Within {subject}, {topic} is often taught beside {other}, since each sheds light on both.",
    "Opinions on {topic} differ. I would spend {number} hours on it before making up my mind.",
    "Any good survey of {subject} has a chapter on {topic}. Read it first, then try {other}.",
    "The details of {topic} matter more than people expect, so keep a list of your questions.",
)
_ACKNOWLEDGEMENTS = ("Noted.", "Thank you, I will remember.", "I see.", "Good to know.")


def small_talk(chance: random.Random) -> tuple[str, str]:
    subject = chance.choice(list(SUBJECTS))
    topic, other = chance.sample(SUBJECTS[subject].split(", "), 2)
    blanks = {"subject": subject, "topic": topic, "other": other, "number": chance.randint(5, 60)}
    return chance.choice(_PROMPTS).format(**blanks), chance.choice(_REPLIES).format(**blanks)


def conversation(turns: int = 1000, seed: int = 0) -> Iterator[tuple[str, str]]:
    """Each turn's prompt and reply. No reply repeats a fact, and the last tenth has none."""
    chance = random.Random(seed)
    planted: dict[int, str] = {}

    def plant(text: str, earliest: int, latest: int) -> None:
        free = [turn for turn in range(earliest, latest) if turn not in planted]
        planted[chance.choice(free)] = text

    for fact in FACTS:
        plant(fact.text, 0, turns * 6 // 10)
        if fact.correction:
            plant(fact.correction, turns * 6 // 10, turns * 9 // 10)
        for near_miss in fact.near_misses:
            plant(near_miss, 0, turns)
    for turn in range(turns):
        if turn in planted:
            yield planted[turn], chance.choice(_ACKNOWLEDGEMENTS)
        else:
            yield small_talk(chance)


class Chat:
    """An agent in a small window, whose model says only what it is told to."""

    def __init__(self, **options: Any) -> None:
        self._reply = ""
        self.model = ScriptedModel(self._answer)
        self.agent = omni.Agent(self.model, context_tokens=WINDOW, **options)

    def say(self, prompt: str, reply: str = "Let me think about that.") -> omni.Run:
        self._reply = reply
        return self.agent.run(prompt)

    def missed(self) -> list[str]:
        """Ask about every fact, and return the questions whose requests went without it."""
        return [f.question for f in FACTS if not f.is_in(self.say(f.question).requests[0])]

    def change_the_subject(self) -> None:
        """Push out of the window whatever the questions brought back."""
        chance = random.Random(1)
        for _ in range(100):
            self.say(*small_talk(chance))

    def share_extending(self) -> float:
        """The share of steps whose request begins with all of the one before, as caches need."""
        steps = [body for body in self.model.requests if not _is_distilling(body)]
        return mean(
            later | {"messages": later["messages"][: len(earlier["messages"])]} == earlier
            for earlier, later in pairwise(steps)
        )

    def _answer(self, body: Any) -> str:
        # A summary that keeps no fact leaves all of the work to recall.
        return "<summary>They talked a lot.</summary>" if _is_distilling(body) else self._reply


def _is_distilling(body: Any) -> bool:
    return "</messages>" in body["messages"][-1]["content"]
