"""A firmware's folder as a library, a module or a component of an embedded framework."""

from collections.abc import Iterator

from tensorkiln.emit.interface import Interface
from tensorkiln.emit.text import indent, scalar_type
from tensorkiln.errors import OptionError
from tensorkiln.program import Buffer, Place

PACKAGES = {
    "arduino": {
        "library.properties": "arduino.properties.in",
        "examples/run_{}/run_{}.ino": "arduino.ino.in",
    },
    "zephyr": {
        "zephyr/module.yml": "zephyr.yml.in",
        "zephyr/Kconfig": "zephyr.kconfig.in",
        "zephyr/CMakeLists.txt": "zephyr.cmake.in",
        "example/CMakeLists.txt": "zephyr_example.cmake.in",
        "example/prj.conf": "zephyr.conf.in",
        "example/src/main.c": "zephyr.c.in",
    },
    "esp-idf": {
        "CMakeLists.txt": "esp.cmake.in",
        "idf_component.yml": "esp.yml.in",
        "example/CMakeLists.txt": "esp_example.cmake.in",
        "example/main/CMakeLists.txt": "esp_main.cmake.in",
        "example/main/main.c": "esp.c.in",
    },
}
"""Each file, with its template."""


def package_files(package: str, interface: Interface) -> dict[str, str]:
    name, here = interface.name, "emit.packages"
    example = interface.fill("example.c.in", here, **_example(interface))
    return {
        path.replace("{}", name): interface.fill(source, here, example=example)
        for path, source in PACKAGES[package].items()
    }


def _example(interface: Interface) -> dict[str, str]:
    tensors = interface.fields.items()
    if not all(isinstance(buffer.nbytes, int) for buffer, _ in tensors):
        raise OptionError("a package's example needs fixed sizes. Give them with `dims`.")
    own = [] if interface.slots else [(x, f"{x.place.value}_{field}") for x, field in tensors]
    first = interface.fields[interface.program.outputs[0]]
    return {
        "arrays": "".join(
            f"static {scalar_type(x.dtype)} {array}[{x.nbytes // x.dtype.itemsize or 1}];\n"
            for x, array in own
        ),
        "pointing": "\n".join(indent(_pointing(interface, own))),
        "first": first,
        "FIRST": first.upper(),
    }


def _pointing(interface: Interface, own: list[tuple[Buffer, str]]) -> Iterator[str]:
    yield from (f"{x.place.value}s.{interface.fields[x]}.data = {array};" for x, array in own)
    for buffer in (x for x in interface.fields if x.place is Place.INPUT):
        macro = f"{interface.name}_INPUT_{interface.fields[buffer]}_BYTES".upper()
        slot = interface.slots.get(buffer)
        offset = slot and interface.program.offsets.get(slot, 0)
        place = f"(char *)workspace + {offset}" if slot else dict(own)[buffer]
        yield f"memset({place}, 0, {macro}); /* Write your own data here. */"
