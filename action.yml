name: softnpu
description: Installs torch and softnpu, a software Ascend NPU, and runs a command on it.

inputs:
  torch:
    description: The version of torch, such as 2.10.0.
    required: true
  torch-index:
    description: A further package index for torch, such as that of PyTorch's CPU builds.
    default: ""
  post:
    description: The N of the torch-npu==X.Y.Z.postN that the project pins, if any.
    default: ""
  requirements:
    description: A requirements file to install, rewritten by `softnpu requirements`.
    default: ""
  run:
    description: A bash script to run under `softnpu run`, such as `pytest --softnpu-check`.
    default: ""

outputs:
  wheel:
    description: The path of the wheel that was installed.
    value: ${{ steps.install.outputs.wheel }}

# The inputs reach the scripts through the environment, so that none is read as shell code.
runs:
  using: composite
  steps:
    - name: Install torch
      id: torch
      shell: bash
      env:
        TORCH: ${{ inputs.torch }}
        TORCH_INDEX: ${{ inputs.torch-index }}
        SOFTNPU_POST: ${{ inputs.post }}
      run: |
        python -m pip install "torch==$TORCH" ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"}
        version=$(python -c 'import importlib.metadata as m; print(m.version("torch"))')
        # A wheel fits one torch, Python and C library, and one state of softnpu's sources.
        digest=$(
          cd "$GITHUB_ACTION_PATH"
          {
            python -c 'import platform, sysconfig; print(sysconfig.get_config_var("SOABI"), platform.libc_ver())'
            echo "$SOFTNPU_POST"
            find CMakeLists.txt pyproject.toml cmake csrc include python -type f ! -name '*.pyc' -print0 |
              sort -z | xargs -0 sha256sum
          } | sha256sum | cut -c 1-20
        )
        echo "key=softnpu-torch-$version-$digest" >> "$GITHUB_OUTPUT"

    - name: Restore the wheel
      id: cache
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/${{ steps.torch.outputs.key }}
        key: ${{ steps.torch.outputs.key }}

    - name: Install softnpu
      id: install
      shell: bash
      env:
        KEY: ${{ steps.torch.outputs.key }}
        SOFTNPU_POST: ${{ inputs.post }}
      run: |
        wheels=$RUNNER_TEMP/$KEY
        if ! compgen -G "$wheels/*.whl" > /dev/null; then
          python -m pip install 'scikit-build-core>=1' cmake ninja
          python -m pip wheel --no-build-isolation --no-deps -w "$wheels" "$GITHUB_ACTION_PATH"
        fi
        python -m pip install "$wheels"/*.whl
        echo "wheel=$(echo "$wheels"/*.whl)" >> "$GITHUB_OUTPUT"

    # Saved at once, so that a job whose tests fail does not build it again.
    - name: Save the wheel
      if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/${{ steps.torch.outputs.key }}
        key: ${{ steps.torch.outputs.key }}

    - name: Install the requirements
      if: inputs.requirements != ''
      shell: bash
      env:
        REQUIREMENTS: ${{ inputs.requirements }}
        TORCH_INDEX: ${{ inputs.torch-index }}
      run: |
        softnpu requirements -r "$REQUIREMENTS" > "$RUNNER_TEMP/softnpu-requirements.txt"
        python -m pip install -r "$RUNNER_TEMP/softnpu-requirements.txt" \
          ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"}

    - name: Run
      if: inputs.run != ''
      shell: bash
      env:
        SCRIPT: ${{ inputs.run }}
      run: softnpu run -- bash -eo pipefail -c "$SCRIPT"
