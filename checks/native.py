"""Builds the extensions with other compilers and flags, in a copy of the project under build/."""

import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from setuptools.modified import newer_group

import setup

ISAS = {"base": []}
if setup.targets_x86():
    ISAS |= {**setup.X86_FLAGS, "wide": setup.AVX2}


def run(*command: object, **options) -> str:
    """Runs a program, and ends the check if it fails."""
    if not shutil.which(str(command[0])):
        sys.exit(f"This check needs {command[0]}. Install it, and run the check again.")
    process = subprocess.run(list(map(str, command)), text=True, **options)
    if process.returncode != 0:
        sys.exit(f"Failed with status {process.returncode}: {' '.join(process.args)}")
    return process.stdout


@dataclass
class Build:
    name: str
    cc: str
    cxx: str
    flags: list[str]  # these follow setup.py's own, and so override them
    isas: dict[str, list[str]] = field(default_factory=ISAS.copy)
    includes: tuple[object, ...] = (sysconfig.get_path("include"),)

    @property
    def folder(self) -> Path:
        return Path("build", self.name).resolve()

    def object_of(self, source: str, owner: str = "nnkit._ext.runtime") -> Path:
        return self.folder / "objects" / f"{owner}.{Path(source).stem}.o"

    def compile(self, source: str, owner: str, flags: list[str]) -> None:
        """Compiles a file, unless the same command has done so since its last change."""
        target = self.object_of(source, owner)
        compiler = self.cxx if source.endswith(".cpp") else self.cc
        command = [compiler, "-c", "-fPIC", *flags, *self.flags, source, "-o", str(target)]
        record, text = target.with_suffix(".command"), " ".join(command)
        if (
            newer_group([source, *map(str, setup.SIMD.rglob("*.h"))], record)
            or record.read_text() != text
        ):
            print(f"{self.name}: {Path(source).name}", flush=True)
            run(*command)
            record.write_text(text)

    def make(self, link: bool = True) -> None:
        (self.folder / "objects").mkdir(parents=True, exist_ok=True)
        jobs, extensions = {}, setup.cythonized()
        defines = ["-DNNKIT_WITH_WIDE"] if "wide" in self.isas else []
        if "avx512" not in self.isas:
            # To link; this CPU never picks it.
            defines += ["-Dnnkit_avx512=nnkit_base", "-Dfamily_avx512=family_base"]
        for extension in extensions:
            flags = [*extension.extra_compile_args, "-Wall", "-DNDEBUG"]
            flags += [f"-I{folder}" for folder in (*extension.include_dirs, *self.includes)]
            flags += [f"-D{name}={value}" for name, value in extension.define_macros]
            generated, *ours = extension.sources
            jobs[generated, extension.name] = [*flags, *defines]
            jobs |= {(source, extension.name): [*flags, *defines, "-Wextra"] for source in ours}
            for name, more in self.isas.items() if (vector := setup.stub_flags(extension)) else ():
                jobs[str(setup.SIMD / f"isa_{name}.cpp"), extension.name] = vector + more
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(self.compile, *zip(*jobs), jobs.values()))
        if not link:
            return

        leftovers = shutil.ignore_patterns("*.so", "__pycache__")
        for part in "nnkit", "tests":
            shutil.rmtree(self.folder / part, ignore_errors=True)
            shutil.copytree(part, self.folder / part, ignore=leftovers)
        shutil.copy("pyproject.toml", self.folder)
        for extension in extensions:
            objects = [self.object_of(*job) for job in jobs if job[1] == extension.name]
            target = self.folder / f"{extension.name.replace('.', '/')}.abi3.so"
            libraries = [f"-l{name}" for name in extension.libraries]
            run(self.cc, "-shared", *objects, *libraries, "-o", target)

    def test(self, python: list[object], arguments: list[str], **variables: str) -> None:
        """Runs pytest in the copy, once it is sure that Python finds the copy's extensions."""
        options = {"cwd": self.folder, "env": os.environ | variables}
        where = "from nnkit._ext import runtime; print(runtime.__file__)"
        found = run(*python, "-c", where, stdout=subprocess.PIPE, **options).strip()
        if not Path(found).is_relative_to(self.folder):
            sys.exit(f"Python loads {found}, which is not the build in {self.folder}.")
        run(*python, "-m", "pytest", "-q", *arguments, **options)
