"""Firmware as an Arduino library, a Zephyr module and an ESP-IDF component.

Only Arduino's own tools can be installed, and only for AVR. For the rest, a few CMake functions
and a class stand in for the framework, and the example runs on this machine.
"""

import subprocess
import sys

import numpy as np
import pytest

import tensorkiln
from bench.litert import LiteRt
from tests.quantised_networks import Network, random_network
from tests.support import Net, normal
from tests.tflite.test_quantised import layers

pytestmark = pytest.mark.toolchains

ARDUINO = """
#include <cstdio>
struct {
    void begin(long) {}
    void println(int number) { printf("%d\\n", number); }
    void println(const char *text) { puts(text); }
} Serial;
void delay(long) {}
#include "examples/run_net/run_net.ino"
int main() { setup(), loop(); }
"""
ZEPHYR = """
file(STRINGS prj.conf settings REGEX "=y")
file(READ ${EXTRA_ZEPHYR_MODULES}/zephyr/Kconfig known)
string(REGEX REPLACE "CONFIG_(.*)=y" "\\\\1" setting "${settings}")
if(known MATCHES "config ${setting}\\n")
    set(CONFIG_${setting} y)
endif()
enable_language(C)
add_executable(app)
macro(zephyr_include_directories)
    include_directories(${ARGN})
endmacro()
macro(zephyr_library_named name)
    add_library(${name} STATIC)
    set(library ${name})
    target_link_libraries(app ${name})
endmacro()
macro(zephyr_library_sources)
    target_sources(${library} PRIVATE ${ARGN})
endmacro()
macro(zephyr_library_compile_options)
    target_compile_options(${library} PRIVATE ${ARGN})
endmacro()
include(${EXTRA_ZEPHYR_MODULES}/zephyr/CMakeLists.txt)
"""
ESP_IDF = """
enable_language(C)
file(WRITE ${CMAKE_BINARY_DIR}/start.c "void app_main(void); int main(void) { app_main(); }")
add_executable(app ${CMAKE_BINARY_DIR}/start.c)
macro(idf_component_register)
    cmake_parse_arguments(given "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
    get_filename_component(COMPONENT_LIB ${CMAKE_CURRENT_SOURCE_DIR} NAME)
    add_library(${COMPONENT_LIB} STATIC ${given_SRCS})
    target_include_directories(${COMPONENT_LIB} PUBLIC ${given_INCLUDE_DIRS})
endmacro()
add_subdirectory(${EXTRA_COMPONENT_DIRS} component)
add_subdirectory(main)
target_link_libraries(main net)
target_link_libraries(app main)
"""


def saved(folder, package, **options):
    """Gives what the example should print."""
    net = Network(2, 9, 9, 3)
    net.conv(12, 3)
    net.mean()
    data, x = net.finish()
    options |= {"target": "riscv32", "name": "net", "rounding": "litert", "package": package}
    tensorkiln.compile(data, **options).save(folder)
    best = LiteRt(data)(0 * x)[0].argmax()
    assert best
    return f"{best}\n"


def output_of(*commands, cwd):
    return [subprocess.check_output(each, cwd=cwd, text=True) for each in commands][-1]


@pytest.mark.parametrize("options", [{}, {"io_in_workspace": True, "pools": [{"name": "ram"}]}])
def test_the_sketch_runs(tmp_path, options):
    expected = saved(tmp_path, "arduino", **options)
    (tmp_path / "main.cpp").write_text(ARDUINO)
    link = ["g++", "-Wall", "-Wextra", "-Werror", "-I.", "main.cpp", "net.o"]
    assert output_of(["gcc", "-c", "net.c"], link, ["./a.out"], cwd=tmp_path) == expected


def test_arduinos_builder_finds_the_library_and_an_8_bit_board_is_refused(tmp_path):
    saved(tmp_path / "libraries" / "net", "arduino")
    folders = [
        "-hardware",
        "/usr/share/arduino/hardware",
        "-hardware",
        "/usr/share/arduino-builder",
    ]
    folders += ["-tools", "/usr/bin", "-libraries", "libraries", "-fqbn", "arduino:avr:uno"]
    command = ["arduino-builder", *folders, "libraries/net/examples/run_net/run_net.ino"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and "needs an int of 32 bits" in done.stdout + done.stderr


def test_a_narrow_double_is_refused(tmp_path):
    net = Net()
    proto = net.model(net.Sqrt(net.input(np.float64(normal(3)))))
    tensorkiln.compile(proto, target="riscv32", name="net").save(tmp_path)
    done = subprocess.run(["avr-gcc", "-c", "net.c"], cwd=tmp_path, capture_output=True, text=True)
    assert "needs a double of 64 bits" in done.stderr


@pytest.mark.parametrize(
    ("package", "file", "text"),
    [("zephyr", "ZephyrConfig.cmake", ZEPHYR), ("esp-idf", "tools/cmake/project.cmake", ESP_IDF)],
    ids=["zephyr", "esp-idf"],
)
def test_the_example_builds_with_cmake(tmp_path, monkeypatch, package, file, text):
    expected, framework = saved(tmp_path / "net", package), tmp_path / "framework"
    (framework / file).parent.mkdir(parents=True)
    (framework / file).write_text(text)
    monkeypatch.setenv("ZEPHYR_BASE", str(framework))
    monkeypatch.setenv("IDF_PATH", str(framework))
    steps = ["cmake", "-S", "net/example", "-B", "build"], ["cmake", "--build", "build"]
    assert output_of(*steps, ["build/app"], cwd=tmp_path) == expected


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def test_a_package_is_saved_loaded_and_replaced_whole_but_an_edit_is_kept(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    saved(first, "zephyr")
    tensorkiln.load(first).save(second)
    assert files_in(first) == files_in(second) > {"example/src/main.c", "zephyr/module.yml"}
    saved(first, None)
    assert files_in(first) == {"CMakeLists.txt", "manifest.json", "net.c", "net.h", "net.weights"}
    (second / "example/prj.conf").write_text("CONFIG_MINE=y\n")
    with pytest.raises(tensorkiln.Error, match="has been edited"):
        saved(second, "zephyr")


def test_writing_firmware_needs_no_compiler(tmp_path, monkeypatch):
    data, x = random_network(1)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        patch.setenv("CC", "/nowhere/cc")
        tensorkiln.compile(data, target="cortex-m4", rounding="litert").save(tmp_path)
    np.testing.assert_array_equal(*tensorkiln.load(tmp_path)(x).values(), *LiteRt(data)(x))


def test_a_package_needs_a_microcontroller():
    with pytest.raises(tensorkiln.Error, match="Add a target"):
        tensorkiln.compile(random_network(1)[0], package="arduino")


def test_verify_and_profile_take_firmware_and_its_rounding(tmp_path):
    pytest.importorskip("tflite_micro")
    flat, outputs = layers()
    (file := tmp_path / "net.tflite").write_bytes(flat.finish(*outputs))
    tensorkiln.compile(file, target="cortex-m55", package="zephyr").save(tmp_path / "net")
    command = [sys.executable, "-m", "tensorkiln"]
    for given in ([file, "--target", "cortex-m4"], ["net", "--against", file]):
        assert "matches tflite-micro" in output_of([*command, "verify", *given], cwd=tmp_path)
    assert "conv" in output_of([*command, "profile", "net", "--seconds", "0"], cwd=tmp_path)
