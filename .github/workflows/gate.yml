# Fails a pull request whose accuracy, error or speed has drifted from the branch that it targets.
# If a gate of your own command fails, it then finds the commit and the layer.
name: Gate

on:
  workflow_call:
    inputs:
      setup:
        description: Shell commands that put lockstep on the path
        type: string
        required: true
      arguments:
        description: More arguments for lockstep gate, as a shell reads them
        type: string
        default: ''
      bisect:
        description: Whether to bisect after a gate with --run has failed
        type: boolean
        default: true

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    container: debian:12
    defaults:
      run:
        shell: bash
    steps:
      - name: Install git
        run: |
          apt-get update -qq
          apt-get install -y -qq --no-install-recommends ca-certificates git jq zstd
          git config --global --add safe.directory "*"
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/cache@v6
        with:
          path: ~/.cache/ccache
          key: ccache-${{ github.job }}-${{ github.sha }}
          restore-keys: ccache-
      - name: Install Lockstep
        env:
          SETUP: ${{ inputs.setup }}
        run: bash -ec "$SETUP"
      # A pull request is checked out as a merge, whose first parent is the target branch.
      - name: Gate
        id: gate
        timeout-minutes: 170
        env:
          ARGUMENTS: ${{ inputs.arguments }}
        run: |
          out=$RUNNER_TEMP/lockstep code=0
          eval "set -- ${ARGUMENTS//$'\n'/ }"
          lockstep gate --base HEAD^ --json "$out/gate.json" --junit "$out/gate.xml" "$@" || code=$?
          if [ "$code" = 1 ] && jq -e .bisect "$out/gate.json" >/dev/null; then
            echo "can_bisect=true" >>"$GITHUB_OUTPUT"
          fi
          exit "$code"
      # Its limit leaves time to report the gate's failure.
      - name: Bisect
        if: ${{ failure() && inputs.bisect && steps.gate.outputs.can_bisect == 'true' }}
        timeout-minutes: 170
        run: |
          out=$RUNNER_TEMP/lockstep
          lockstep bisect --from "$out/gate.json" --json "$out/bisect.json"
      - name: Summarise
        if: ${{ !cancelled() && steps.gate.outcome != 'skipped' }}
        run: |
          cd "$RUNNER_TEMP/lockstep"
          lockstep report ./*.json --html report.html --markdown summary.md || [ -s summary.md ]
          cat summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: lockstep-gate
          path: ${{ runner.temp }}/lockstep
