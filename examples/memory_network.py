"""Answers questions on stories with an end-to-end memory network (Sukhbaatar et al., 2015).

"Where is Mary" needs one fact: where she last went. "Where is the apple" needs two: who last took
it, and where that person last went. The network is told the answers, never which facts matter.
"""

import functools
import random
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import common
import numpy as np
from matplotlib.figure import Figure

import nnkit
import nnkit.functions as F
import nnkit.links as L

PEOPLE = ["Mary", "John", "Sandra", "Daniel"]
PLACES = ["kitchen", "garden", "office", "hallway", "bedroom", "cellar"]
THINGS = ["apple", "ball", "key"]
WORDS = [*PLACES, *PEOPLE, *THINGS, "went", "to", "took", "the", "where", "is"]
SENTENCES = 10  # in a story
LONGEST = 5  # words in a sentence
PADDING = -1
HOPS = 3
BATCH_SIZE = 64
LEARNING_RATE = 0.01


class Story(NamedTuple):
    sentences: list[str]
    question: str
    answer: str
    support: list[int]  # the sentences that give the answer; only the picture uses them


def make_story(facts: int) -> Story:
    """Makes up a story, and a question that needs one fact or two."""
    sentences, last_went, last_took = [], {}, {}
    for line in range(SENTENCES):
        person, place, thing = random.choice(PEOPLE), random.choice(PLACES), random.choice(THINGS)
        if random.random() < 0.65:
            sentences.append(f"{person} went to the {place}")
            last_went[person] = place, [line]
        else:
            sentences.append(f"{person} took the {thing}")
            last_took[thing] = person, line
    known = last_went
    if facts == 2:
        known = {
            f"the {thing}": (last_went[person][0], [line, *last_went[person][1]])
            for thing, (person, line) in last_took.items()
            if person in last_went
        }
    if not known:
        return make_story(facts)
    subject = random.choice(list(known))
    return Story(sentences, f"where is {subject}", *known[subject])


def last_place(story: Story) -> str:
    """The baseline: an answer that ignores the question."""
    return [word for word in " ".join(story.sentences).split() if word in PLACES][-1]


@functools.cache
def word_ids(sentence: str) -> list[int]:
    ids = [WORDS.index(word) for word in sentence.split()]
    return ids + [PADDING] * (LONGEST - len(ids))


def encode(stories: list[Story]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns sentences, (N, SENTENCES, LONGEST), questions, (N, LONGEST), and answers, (N,)."""
    return (
        np.array([[word_ids(line) for line in story.sentences] for story in stories], np.int32),
        np.array([word_ids(story.question) for story in stories], np.int32),
        np.array([PLACES.index(story.answer) for story in stories], np.int32),
    )


class Encoder(nnkit.Chain):
    """A sentence's vector is the sum of those of its words and one for its place in the story."""

    def __init__(self, size: int) -> None:
        super().__init__()
        small = nnkit.initializers.Normal(0.1)
        with self.init_scope():
            self.embed = L.EmbedID(len(WORDS), size, small, ignore_label=PADDING)
            self.time = nnkit.Parameter(small, (SENTENCES, size))

    def bag_of_words(self, ids: np.ndarray) -> nnkit.Variable:
        return F.sum(self.embed(ids), axis=-2)

    def forward(self, sentences: np.ndarray) -> nnkit.Variable:
        return self.bag_of_words(sentences) + self.time


class MemoryNetwork(nnkit.Chain):
    def __init__(self, size: int = 32) -> None:
        super().__init__()
        with self.init_scope():
            self.encoders = nnkit.ChainList(*[Encoder(size) for _ in range(HOPS + 1)])
            self.scores = L.Linear(size, len(PLACES))

    def read(self, sentences: np.ndarray, questions: np.ndarray) -> tuple[nnkit.Variable, list]:
        """Returns the last query, (N, size), and the attention of each hop, (N, SENTENCES)."""
        memories = [encoder(sentences) for encoder in self.encoders]
        query = self.encoders[0].bag_of_words(questions)
        attention = []
        # A hop finds the sentences that match the query, and adds what they say to it.
        for keys, values in pairwise(memories):
            attention.append(F.softmax(F.einsum("nsd,nd->ns", keys, query)))
            query = query + F.einsum("ns,nsd->nd", attention[-1], values)
        return query, attention

    def forward(self, sentences: np.ndarray, questions: np.ndarray) -> nnkit.Variable:
        return self.scores(self.read(sentences, questions)[0])


def plot(model: MemoryNetwork, stories: list[Story], path: Path) -> None:
    """Shows where each hop looks, with the supporting facts in bold."""
    figure = Figure((4.5 * len(stories), 4), layout="constrained")
    for axes, story in zip(figure.subplots(1, len(stories)), stories):
        query, attention = model.read(*map(model.device.send, encode([story])[:2]))
        guess = PLACES[int(model.scores(query).array.argmax())]
        weights = nnkit.cuda.to_cpu(F.concat(attention, axis=0).array).T
        image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_title(f"{story.question}?\n{guess} (truth: {story.answer})")
        axes.set_xticks(range(HOPS), [f"hop {hop + 1}" for hop in range(HOPS)])
        axes.set_yticks(range(SENTENCES), story.sentences)
        for line in story.support:
            axes.get_yticklabels()[line].set_fontweight("bold")
    figure.colorbar(image, label="attention")
    figure.savefig(path)


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("memory_network", __doc__)
    parser.add_argument("--epochs", type=common.at_least(1), default=10)
    parser.add_argument(
        "--stories", type=common.at_least(1), default=10_000, help="how many to train on"
    )
    args = common.set_up(parser, argv)

    # There are over 10**15 stories, so new ones are as good as sure to be unseen.
    held_out = {facts: [make_story(facts) for _ in range(1000)] for facts in (1, 2)}
    stories = [make_story(facts=1 + i % 2) for i in range(args.stories)]
    dataset = nnkit.datasets.TupleDataset(*encode(stories))
    batches = nnkit.iterators.SerialIterator(dataset, BATCH_SIZE)

    model = MemoryNetwork().to_device(args.device)
    optimizer = nnkit.optimizers.Adam().setup(model)
    losses = []
    while batches.epoch < args.epochs:
        optimizer.alpha = LEARNING_RATE * (1 - batches.epoch_detail / args.epochs)
        sentences, questions, answers = nnkit.dataset.concat_examples(next(batches), args.device)
        model.cleargrads()
        loss = F.softmax_cross_entropy(model(sentences, questions), answers)
        loss.backward()
        optimizer.update()
        losses.append(float(loss.array))
        if batches.is_new_epoch:
            print(f"epoch {batches.epoch}/{args.epochs}  loss {np.mean(losses):.4f}", flush=True)
            losses.clear()

    with nnkit.no_backprop_mode():
        for facts, unseen in held_out.items():
            sentences, questions, answers = map(args.device.send, encode(unseen))
            accuracy = float(F.accuracy(model(sentences, questions), answers).array)
            baseline = np.mean([last_place(story) == story.answer for story in unseen])
            print(
                f"{facts}-fact held-out accuracy {accuracy:.1%}, last-place baseline {baseline:.1%}"
            )
        plot(model, [held_out[1][0], *held_out[2][:2]], args.out / "attention.png")
    print(f"wrote {args.out / 'attention.png'}")


if __name__ == "__main__":
    main()
