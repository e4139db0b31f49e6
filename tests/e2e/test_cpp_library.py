"""examples/cpp, built as the library's users would build it."""
import os
import shutil
import subprocess

from parts.process import ROOT, program
from parts.redis_server import RedisServer

OUTPUT = "ok, 1 left\nok, 0 left\nlimited, 0 left\nsettled\ntenant=globex answered\n"
SERVER_PACKAGES = ["CLI11", "Protobuf", "GTest"]


def call(*command, **options):
    done = subprocess.run([program(command[0]), *map(str, command[1:])], capture_output=True, text=True, timeout=1500,
                          check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_and_run(tmp_path, running, *options):
    source, build = shutil.copytree(ROOT / "examples/cpp", tmp_path / "source"), tmp_path / "build"
    call("cmake", "-S", source, "-B", build, "-G", "Ninja", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache", *options,
         *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in SERVER_PACKAGES))
    # The compiler cache sees paths relative to this test's folder, which is new on every run.
    cache = {"CCACHE_BASEDIR": str(tmp_path), "CCACHE_NOHASHDIR": "1", "CCACHE_DEPEND": "1",
             "CCACHE_SLOPPINESS": "pch_defines,time_macros,include_file_mtime,include_file_ctime"}
    call("cmake", "--build", build, "--parallel", os.cpu_count(), env=os.environ | cache)
    for store in ("memory", running(RedisServer(tmp_path)).url):
        assert call(str(build / "example"), store) == OUTPUT
    needs = (build / "CMakeCache.txt").read_text() + call("ldd", build / "example")
    assert not [name for name in ("nghttp2", "prometheus", "libprotobuf", "chart") if name in needs]


def test_by_find_package_after_an_install(tmp_path, running):
    call("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "first", "--component", "library")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert not [path for path in prefix.rglob("*.cmake") if str(ROOT) in path.read_text()]
    build_and_run(tmp_path, running, f"-DCMAKE_PREFIX_PATH={prefix}")


def test_the_archive_can_go_into_a_shared_object(tmp_path):
    call("g++", "-shared", "-o", tmp_path / "plugin.so", "-Wl,--whole-archive", ROOT / "build/libpenstock.a",
         "-Wl,--no-whole-archive")
    assert "penstock::Limiter::admit" in call("nm", "--dynamic", "--demangle", "--defined-only", tmp_path / "plugin.so")


def test_by_fetch_content(tmp_path, running):
    origin = tmp_path / "origin"
    for folder in ("cmake", "include", "src"):
        shutil.copytree(ROOT / folder, origin / folder)
    shutil.copy(ROOT / "CMakeLists.txt", origin)
    for words in (["init", "--initial-branch", "main"], ["add", "."], ["commit", "--message", "Source"]):
        call("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *words, cwd=origin)
    build_and_run(tmp_path, running, f"-DPENSTOCK_GIT=file://{origin}")
