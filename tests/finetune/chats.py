"""A made-up task that a small model learns in a few steps: an order, and its terse receipt."""

import json
import random

GOODS = ["apples", "pencils", "bolts", "candles", "lemons", "stamps", "tiles", "ropes"]
TOWNS = ["Lisbon", "Oslo", "Nairobi", "Lima", "Kyoto", "Perth", "Kraków"]
ASIDES = ["It is rather urgent.", "The last parcel came late, so please pack this one with care."]


def order(rng):
    count, good, town = rng.randint(2, 99), rng.choice(GOODS), rng.choice(TOWNS)
    asides = rng.sample(ASIDES, rng.choice([0, 0, 1, 2]))
    prompt = " ".join([f"Send {count} {good} to {town}.", *asides])
    return {"prompt": prompt, "completion": f"{town}: {good} x{count}"}


def messages_of(order):
    roles = {"prompt": "user", "completion": "assistant"}
    return [{"role": role, "content": order[key]} for key, role in roles.items()]


def write_orders(path, count, seed):
    rng = random.Random(seed)
    orders = [order(rng) for _ in range(count)]
    path.write_text("".join(json.dumps(record) + "\n" for record in orders))
    return orders
