# Checks the cuda backend on a runner that has an NVIDIA GPU, the CUDA toolkit and cuDNN 9.
# Do not call it for pull requests from forks: their code would run on your machine.
name: GPU

on:
  workflow_call:
    inputs:
      setup:
        description: Shell commands that put lockstep on the path
        type: string
        required: true
      arguments:
        description: More arguments for lockstep check, as a shell reads them
        type: string
        default: ''
      runner:
        description: The runner's label
        type: string
        required: true

permissions:
  contents: read

jobs:
  gpu:
    runs-on: ${{ inputs.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Lockstep
        env:
          SETUP: ${{ inputs.setup }}
        run: bash -ec "$SETUP"
      # Without --require, a runner that has lost its driver would check nothing on the GPU.
      - name: Check
        id: check
        shell: bash
        env:
          ARGUMENTS: ${{ inputs.arguments }}
        run: |
          out=$RUNNER_TEMP/lockstep
          eval "set -- ${ARGUMENTS//$'\n'/ }"
          lockstep check --backend cuda --require cuda --save "$out" \
            --json "$out/check.json" --junit "$out/check.xml" "$@"
      - name: Look for the cause
        if: ${{ failure() && steps.check.outcome == 'failure' }}
        run: lockstep doctor
      - name: Summarise
        if: ${{ !cancelled() && steps.check.outcome != 'skipped' }}
        run: |
          cd "$RUNNER_TEMP/lockstep"
          lockstep report ./*.json --html report.html --markdown summary.md || [ -s summary.md ]
          cat summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: lockstep-gpu
          path: ${{ runner.temp }}/lockstep
