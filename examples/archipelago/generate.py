"""Writes the made-up archipelago: towns, islands, realms and their trade. Run it in this folder."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path

REALMS = ["Amber", "Cobalt", "Ivory", "Jade", "Russet", "Saffron"]
ISLANDS = [
    *["Alder", "Birch", "Cedar", "Crane", "Elm", "Fern", "Finch", "Gull", "Hazel", "Heron"],
    *["Holly", "Lark", "Maple", "Moss", "Oak", "Otter", "Pine", "Plover", "Raven", "Reed"],
    *["Rowan", "Seal", "Tern", "Wren"],
]
STARTS = [
    *["Bright", "Cold", "Deep", "East", "Fair", "Far", "Gold", "Green", "High", "Long", "Low"],
    *["New", "North", "Old", "Red", "Salt", "South", "Stone", "West", "White"],
]
ENDS = [
    "bay",
    "bridge",
    "cliff",
    "cove",
    "field",
    "ford",
    "gate",
    "haven",
    "hill",
    "mouth",
    "port",
    "well",
]
GOODS = [
    "barley",
    "cheese",
    "copper",
    "glass",
    "honey",
    "linen",
    "oysters",
    "paper",
    "rope",
    "slate",
    "timber",
    "wool",
]


def facts(rng: random.Random) -> Iterator[tuple[str, str, str]]:
    towns = ["".join(parts) for parts in itertools.product(STARTS, ENDS)]
    rng.shuffle(towns)
    for number, name in enumerate(ISLANDS):
        island, colour = f"{name} Island", REALMS[number % len(REALMS)]
        own, goods = towns[number :: len(ISLANDS)], rng.sample(GOODS, 2)
        yield island, "part_of", f"{colour} Realm"
        yield from ((island, "known_for", good) for good in goods)
        for town in own:
            yield town, "lies_on", island
            yield island, "has_town", town
            yield town, "governed_by", f"{colour} Realm"
            yield town, "pays_in", f"{colour} crown"
            yield town, "exports", rng.choice(goods)
            yield from ((town, "road_to", other) for other in rng.sample(own, 4) if other != town)


if __name__ == "__main__":
    rng = random.Random(0)
    triples = sorted(facts(rng))
    rng.shuffle(triples)
    splits = {"valid": triples[:100], "test": triples[100:200], "train": triples[200:]}
    for split, rows in splits.items():
        Path(f"{split}.tsv").write_text("".join("\t".join(row) + "\n" for row in sorted(rows)))
