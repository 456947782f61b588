"""Compiles the extension's files on all cores. setuptools itself runs only whole extensions side by side."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class ConcurrentBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        compile_in_turn = self.compiler.compile

        def compile_concurrently(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda source: compile_in_turn([source], **options)[0], sources))

        self.compiler.compile = compile_concurrently
        super().build_extension(extension)


setup(cmdclass={"build_ext": ConcurrentBuild})
