# Writes OUTPUT, a C++ file that holds each Lua script in FOLDER with its SHA-1.
set(text "#include \"store/redis/scripts.hpp\"\n\nnamespace penstock::store::redis {\n")

function(embed name)
  set(source "")
  foreach(part ${ARGN} ${name})
    file(READ "${FOLDER}/${part}.lua" body)
    string(APPEND source "${body}")
  endforeach()
  string(SHA1 sha1 "${source}")
  set(text "${text}const Script ${name}_script{R\"lua(${source})lua\", \"${sha1}\"};\n" PARENT_SCOPE)
endfunction()

embed(decide common limits)
embed(amend common limits)
embed(feed)
file(WRITE "${OUTPUT}" "${text}}\n")
