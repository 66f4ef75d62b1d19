# shellcheck shell=bash
# Source this from the checkout's root. It installs what the tests and linters need, and puts it on PATH.
# All but the system packages goes into $TALLYHO_TEST_CACHE.

export TALLYHO_TEST_CACHE=${TALLYHO_TEST_CACHE:-$HOME/.cache/tallyho-tests}
mkdir -p "$TALLYHO_TEST_CACHE"

install_python_tools() {
    local venv=$TALLYHO_TEST_CACHE/venv
    if ! cmp -s tests/requirements.txt "$venv/requirements.txt"; then
        python3 -m venv "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check --requirement tests/requirements.txt
        cp tests/requirements.txt "$venv/"
    fi
    PATH=$venv/bin:$PATH
}

has_wasm_target() {
    [[ -d $(rustc --print target-libdir --target wasm32-unknown-unknown) ]]
}

# Where rustup can fetch nothing, conda-forge has a Rust with the target, which then builds the guests only.
install_guest_rust() {
    local prefix=$TALLYHO_TEST_CACHE/guest-rust
    [[ -z ${TALLYHO_GUEST_CARGO:-} ]] || return 0
    if [[ ! -x $prefix/bin/cargo ]]; then
        if has_wasm_target || timeout 120 rustup target add wasm32-unknown-unknown 2>/dev/null; then
            return 0
        elif ! command -v micromamba >/dev/null; then
            echo "error: the tests build Wasm guests; install the target wasm32-unknown-unknown, or micromamba" >&2
            return 1
        fi
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
            rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0
    fi
    export TALLYHO_GUEST_CARGO=$prefix/bin/cargo
}

# Only as root: a user's machine is not ours to change, and the tests that need these say that they were skipped.
install_system_packages() {
    local packages=(
        slurmctld slurmd slurm-client munge iproute2 openmpi-bin libopenmpi-dev libpmix-dev
        chromium fonts-dejavu-core time
    )
    # Not a pipe: dpkg-query fails on a package that it has never seen, and under pipefail so would the condition.
    if grep -qvx installed < <(dpkg-query --show --showformat '${db:Status-Status}\n' "${packages[@]}" 2>&1); then
        if [[ $EUID == 0 ]] && command -v apt-get >/dev/null; then
            apt-get update -qq
            DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${packages[@]}" >/dev/null
        else
            echo "note: the Slurm tests need root, and they and the browser tests need: ${packages[*]}" >&2
        fi
    fi
}

install_current_slurm() {
    local folder=$TALLYHO_TEST_CACHE/current-slurm
    if [[ $EUID == 0 && -d /etc/openmpi ]] && ! cmp -s tests/current-slurm "$folder/made-by"; then
        rm -rf "$folder"
        tests/current-slurm "$folder" >/dev/null
        cp tests/current-slurm "$folder/made-by"
    fi
}

# Cargo goes by the files' times, so in a target folder that clones share it would take another's build for ours.
claim_target_folder() {
    if [[ -L target && $(cat target/built-for 2>/dev/null) != "$PWD" ]]; then
        git ls-files -z '*.rs' | xargs -0 touch --no-create
        echo "$PWD" >target/built-for
    fi
}

claim_target_folder
install_python_tools
install_guest_rust
install_system_packages
install_current_slurm

# For workloads/cargo: all but the host's crates, which are the workspace's default members.
# shellcheck disable=SC2034
GUEST_PACKAGES=(--workspace --exclude=tallyho{,-core,-compute,-sandbox})
