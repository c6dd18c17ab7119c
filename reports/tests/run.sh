#!/usr/bin/env bash
# Runs pytest on the program in a build folder. Arguments after the two folders go to pytest.
# shellcheck source=tests/script_support.sh
source "$1/tests/script_support.sh"

cd "$source_dir/reports" || exit
for python in "${LOCKSTEP_PYTHON:-python3}" /usr/bin/python3; do
  "$python" -c 'import jinja2, markdown_it, matplotlib, pytest' 2>/dev/null || continue
  "$python" -B -m pytest --quiet -rs --basetemp "$scratch/pytest" "${@:3}"
  exit
done
skip_without pytest
