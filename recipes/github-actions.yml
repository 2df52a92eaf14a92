# One job per role. Copy it to .github/workflows/, and roles.yaml to .github/.
# The variables SANDBOX_RUN_DEB_URL and SANDBOX_RUN_DEB_SHA256 name the package that scripts/package built.
name: agents

on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agents should do
        required: true

permissions:
  contents: read

jobs:
  role:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        role: [builder, reviewer]
    env:
      ROLE: ${{ matrix.role }}
    steps:
      - uses: actions/checkout@v5
        with:
          # The job's token would be readable from the workspace.
          persist-credentials: false

      # The package's AppArmor profile lets this one binary create user namespaces.
      - name: Install
        env:
          URL: ${{ vars.SANDBOX_RUN_DEB_URL }}
          SHA256: ${{ vars.SANDBOX_RUN_DEB_SHA256 }}
        run: |
          curl -fsSL -o "$RUNNER_TEMP/sandbox-run.deb" "$URL"
          echo "$SHA256  $RUNNER_TEMP/sandbox-run.deb" | sha256sum --check
          sudo dpkg --install "$RUNNER_TEMP/sandbox-run.deb"
          npm install --global @anthropic-ai/claude-code
          sandbox-run doctor --policy .github/roles.yaml

      - name: Run
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          TASK: ${{ inputs.task }}
        run: |
          mkdir "$RUNNER_TEMP/out"
          sandbox-run --policy .github/roles.yaml --role "$ROLE" --memory 4G --report "$RUNNER_TEMP/out/report.json" \
            -- claude -p --permission-mode acceptEdits -- "$TASK" > "$RUNNER_TEMP/out/answer.txt"

      # The agent wrote this workspace, so git runs in a sandbox too.
      - name: Save the changes
        if: matrix.role == 'builder'
        run: |
          sandbox-run -- git add -A
          sandbox-run -- git diff --cached --binary "$GITHUB_SHA" > "$RUNNER_TEMP/out/changes.patch"

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: ${{ matrix.role }}
          path: ${{ runner.temp }}/out
