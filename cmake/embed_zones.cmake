# Writes OUTPUT, a C++ file that holds every time zone of SOURCE, a tzdata.zi, as the program ZIC compiles it.
# SOURCE has all the names, also where the system keeps old ones such as Asia/Calcutta in another package.
set(folder "${OUTPUT}.zones")
file(REMOVE_RECURSE "${folder}")
execute_process(COMMAND "${ZIC}" -b fat -d "${folder}" "${SOURCE}" COMMAND_ERROR_IS_FATAL ANY)
file(STRINGS "${SOURCE}" version REGEX "^# version " LIMIT_COUNT 1)
string(REPLACE "# version " "" version "${version}")

set(files "")
set(rows "")
get_filename_component(folder "${folder}" ABSOLUTE)
file(GLOB_RECURSE names RELATIVE "${folder}" "${folder}/*")
foreach(name ${names})
  # Several names often share one file.
  file(SHA1 "${folder}/${name}" hash)
  if(NOT written_${hash})
    set(written_${hash} TRUE)
    file(READ "${folder}/${name}" bytes HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" bytes "${bytes}")
    string(APPEND files "constexpr auto file_${hash} = \"${bytes}\"sv;\n")
  endif()
  string(APPEND rows "{\"${name}\", file_${hash}},\n")
endforeach()
file(REMOVE_RECURSE "${folder}")

file(WRITE "${OUTPUT}" "#include \"static/zone_files.hpp\"

namespace penstock::zone_files {
using namespace std::string_view_literals;
${files}
constexpr std::string_view zones[][2]{${rows}};
const std::string_view version = \"${version}\";

std::string_view find(std::string_view name) {
  for (const auto& zone : zones) if (zone[0] == name) return zone[1];
  return {};
}
}
")
