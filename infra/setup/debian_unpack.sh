#!/usr/bin/env bash
# Unpacks a program of the machine's distribution into a folder, with the packages that it needs
# and the machine lacks. It installs nothing, and needs no root.
#
#   debian_unpack.sh FOLDER PROGRAM PACKAGE...
#
# PROGRAM is its path within the packages. It becomes FOLDER/bin/NAME, a script that starts it.
set -euo pipefail

fail() {
  echo "setup: $*" >&2
  exit 1
}

folder=$1 program=$2
shift 2
name=${program##*/}
command -v apt-get >/dev/null || fail "$name is missing, and there is no apt-get; install $1"

# apt with lists and a cache of its own, which any user can write.
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists,archives}/partial "$folder"/{bin,root}
apt=(apt-get -qq -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state"
  -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update >/dev/null
"${apt[@]}" install --download-only --reinstall --no-install-recommends "$@" >/dev/null
for package in "$state"/archives/*.deb; do
  dpkg-deb --extract "$package" "$folder/root"
done

cat >"$folder/fonts.conf" <<END
<fontconfig>
  <include ignore_missing="yes">/etc/fonts/fonts.conf</include>
  <dir prefix="relative">root/usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>
END

# Releases differ in whether a file is under / or /usr.
path=$program
[[ -e $folder/root/$path ]] || path=usr/$program
[[ -x $folder/root/$path ]] || fail "$program is not in $*; install $name yourself"
cat >"$folder/bin/$name" <<END
#!/bin/sh
root=\$(readlink -f "\$(dirname "\$(readlink -f "\$0")")/../root")
for lib in "\$root/lib" "\$root/usr/lib"; do
  for part in "" /systemd /pulseaudio; do
    LD_LIBRARY_PATH=\$lib/x86_64-linux-gnu\$part\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}
  done
  SYSTEMD_UNIT_PATH=\${SYSTEMD_UNIT_PATH:+\$SYSTEMD_UNIT_PATH:}\$lib/systemd/system
done
export LD_LIBRARY_PATH SYSTEMD_UNIT_PATH FONTCONFIG_FILE="\$root/../fonts.conf"
exec "\$root/$path" "\$@"
END
chmod +x "$folder/bin/$name"
