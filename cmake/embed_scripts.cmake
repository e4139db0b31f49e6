# Writes OUTPUT, a C++ file that holds each Lua script in FOLDER with its SHA-1.
file(READ "${FOLDER}/common.lua" common)
set(text "#include \"store/redis/scripts.hpp\"\n\nnamespace penstock::store::redis {\n")
foreach(name decide refund)
  file(READ "${FOLDER}/${name}.lua" body)
  string(SHA1 sha1 "${common}${body}")
  string(APPEND text "const Script ${name}_script{R\"lua(${common}${body})lua\", \"${sha1}\"};\n")
endforeach()
file(WRITE "${OUTPUT}" "${text}}\n")
