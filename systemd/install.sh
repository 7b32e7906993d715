#!/usr/bin/env bash
# Installs or upgrades edged as a service: sudo systemd/install.sh [--coral | --uninstall]
# The config in /etc/edged and the state in /var/lib/edged are never overwritten or removed.
set -euo pipefail
shopt -s inherit_errexit
umask 022
export DEBIAN_FRONTEND=noninteractive PIP_DISABLE_PIP_VERSION_CHECK=1

script_directory=$(cd "$(dirname "$0")" && pwd)
checkout=$(dirname "$script_directory")
system_python=/usr/bin/python3
venv=/opt/edged
config=/etc/edged/edged.yaml
unit=/etc/systemd/system/edged.service
rules=/etc/udev/rules.d/65-edged-coral.rules
command=/usr/local/bin/edged

exit_with_error() { echo "$1" >&2; exit "${2:-1}"; }
print_step() { printf '\n==> %s\n' "$1" >&2; }
is_system_python() { "$system_python" -I -c "import sys; sys.exit(not sys.version_info[:2] $1)"; }

uninstall_edged() {
  if [ -e "$unit" ]; then systemctl disable edged; systemctl stop edged; fi
  rm -rf "$venv" "$unit" "$rules" "$command" "${command}ctl" /var/cache/edged
  systemctl daemon-reload
  echo "edged is removed. /etc/edged, /var/lib/edged and the user edged are kept."
}

install_packages() {
  print_step "System packages"
  local packages=(python3-venv ca-certificates curl)
  # An unreachable source is not fatal: the Dev Board's have been archived.
  apt-get update -q || true
  # Only Raspberry Pi OS has it, paired with its own libcamera.
  if apt-cache show python3-picamera2 >/dev/null 2>&1; then packages+=(python3-picamera2); fi
  apt-get install -q -y --no-install-recommends "${packages[@]}"
}

# Installs Python $1 without changing the system's, and prints its path.
install_standalone_python() {
  print_step "A standalone Python $1"
  local uv=$venv/uv/bin
  "$system_python" -m venv "$venv/uv" >&2
  "$uv/python" -m pip install -q --upgrade pip >&2
  # uv is a static binary, so its Python requirement does not apply.
  "$uv/python" -m pip install -q --ignore-requires-python --only-binary :all: uv==0.14.1 >&2
  export UV_PYTHON_INSTALL_DIR=$venv/standalone UV_NO_CACHE=1 UV_NO_CONFIG=1
  "$uv/uv" python install --no-bin "$1" >&2
  "$uv/uv" python find --managed-python --system --no-project "$1"
}

install_edged() {
  local python=$system_python numpy=numpy
  if is_system_python '< (3, 11)' || is_system_python '>= (3, 15)'; then
    python=$(install_standalone_python "$(cat "$checkout/.python-version")")
  elif "$python" -I -c 'import numpy' 2>/dev/null; then
    # picamera2 was built for the system's NumPy, so pip must not shadow it.
    numpy=$("$python" -I -c 'import numpy; print("numpy==" + numpy.__version__)')
  fi
  print_step "edged, in $venv"
  "$python" -m venv --system-site-packages "$venv"
  "$venv/bin/python" -m pip install --prefer-binary "$checkout" "$numpy"
  ln -sf "$venv/bin/edged" "$command"
  install -m 755 "$script_directory/edgedctl" "${command}ctl"
}

# edged runs a TPU under the Python in $venv/coral, if there is one.
install_coral() {
  print_step "libedgetpu, and the runtime that it was built for"
  [ "$architecture" = arm64 ] || exit_with_error "--coral needs arm64; this system is $architecture."
  local python=$system_python downloads=$venv/downloads sha256 url file files=()
  mkdir -p "$downloads"
  while read -r sha256 url; do
    file=$downloads/${url##*/} && files+=("$file")
    has_expected_checksum() { echo "$sha256  $file" | sha256sum --check --status 2>/dev/null; }
    has_expected_checksum || curl --fail --location --progress-bar --retry 2 --output "$file" "$url" ||
      exit_with_error "Download $url elsewhere, save it as $file, and run this again."
    has_expected_checksum || exit_with_error "$url has the wrong checksum, so it was not installed."
  done <"$script_directory/coral-downloads.txt"
  apt-get install -q -y --allow-downgrades "${files[0]}"
  is_system_python '== (3, 11)' || python=$(install_standalone_python 3.11)
  "$python" -m venv --clear "$venv/coral"
  "$venv/coral/bin/python" -m pip install "${files[1]}" numpy==1.26.4
}

grant_coral_access() {
  groupadd --system --force plugdev
  groupadd --system --force apex
  install -D -m 644 "$script_directory/${rules##*/}" "$rules"
  { udevadm control --reload && udevadm trigger -s usb -s apex; } || echo "Reboot to apply the udev rules."
}

add_user() {
  id edged >/dev/null 2>&1 ||
    useradd --system --user-group --home-dir /var/lib/edged --shell /usr/sbin/nologin edged
  for group in video plugdev apex; do
    if getent group "$group" >/dev/null; then usermod --append --groups "$group" edged; fi
  done
  install -d -o edged -g edged -m 750 /var/lib/edged /var/cache/edged
}

install_service() {
  install -D -m 644 "$checkout/config/edged.schema.json" /etc/edged/edged.schema.json
  [ -e "$config" ] || install -g edged -m 640 "$checkout/config/edged.yaml" "$config"
  install -m 644 "$script_directory/edged.service" "$unit"
  systemctl daemon-reload
  systemctl enable edged
}

check_and_start_service() {
  print_step "edged doctor, which also downloads the model"
  systemctl stop edged # a running edged holds the camera
  "${command}ctl" doctor ||
    echo "edged will retry what is unavailable. After an edit, run: sudo systemctl reload edged"
  systemctl start edged || exit_with_error "edged did not start. The reason is in: journalctl -u edged -n 20"
  echo "edged is running. Its config is $config; its log is in: journalctl -u edged -f"
}

case "$*" in
  "" | --coral | --uninstall) ;;
  *) exit_with_error "Usage: sudo $0 [--coral | --uninstall]" 2 ;;
esac
# 32-bit Raspberry Pi OS boots a 64-bit kernel on a Pi 4 or 5, so `uname -m` cannot detect it.
architecture=$(dpkg --print-architecture)
case "$*:$architecture" in
  --uninstall:* | *:arm64 | *:amd64) ;;
  *) exit_with_error "edged needs a 64-bit system (arm64 or amd64), and this one is $architecture.
Install Raspberry Pi OS (64-bit), which runs on a Pi 3, a Zero 2 W and all later models." ;;
esac
[ "$(id -u)" = 0 ] || exit_with_error "Run this with sudo."
if [ "$*" = --uninstall ]; then uninstall_edged; exit; fi

install_packages
install_edged
if is_system_python '< (3, 11)' && "$system_python" -I -c 'import tflite_runtime' 2>/dev/null; then
  # The Dev Board comes with a runtime that matches its libedgetpu.
  "$system_python" -m venv --clear --without-pip --system-site-packages "$venv/coral"
  grant_coral_access
elif [ "$*" = --coral ]; then
  install_coral
  grant_coral_access
fi
add_user
install_service
check_and_start_service
