# Run with -P. Writes each of HEADERS, a list of paths under ROOT, to OUTPUT as a {path, text} initializer.
set(entries "")
foreach(header IN LISTS HEADERS)
  file(READ ${ROOT}/${header} content)
  string(APPEND entries "{\"${header}\", R\"embedded(${content})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${entries}")
