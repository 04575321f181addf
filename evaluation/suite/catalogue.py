"""A thousand tools: 25 readings of each of 40 kinds of equipment."""

import zlib
from functools import partial

import omni_nb as omni

EQUIPMENT = """
    autoclave, boiler, centrifuge, chiller, compressor, conveyor, crane, dehumidifier, dryer, fan,
    forklift, freezer, furnace, generator, germinator, greenhouse, harvester, hopper, incubator,
    kiln, lift, microscope, mill, mixer, oven, printer, pump, radiator, scanner, sealer, silo,
    sorter, sprinkler, tank, thresher, tractor, trailer, turbine, van, winch"""
READINGS = """
    temperature, humidity, pressure, voltage, weight, height, width, length, speed, capacity,
    noise level, vibration, power draw, fuel level, oil level, battery charge, running hours,
    fault count, service interval, repair cost, purchase price, insured value, warranty period,
    inspection score, asset tag"""


def reading(equipment: str, name: str, number: int) -> int:
    return 100 + zlib.crc32(f"{equipment} {name} {number}".encode()) % 900


def tools() -> list[omni.Tool]:
    schema = {"properties": {"number": {"type": "integer"}}, "required": ["number"]}
    return [
        omni.Tool(
            f"{equipment}_{name}".replace(" ", "_"),
            f"The {name} of a {equipment}, by its number.",
            schema,
            partial(reading, equipment, name),
        )
        for equipment in map(str.strip, EQUIPMENT.split(","))
        for name in map(str.strip, READINGS.split(","))
    ]
