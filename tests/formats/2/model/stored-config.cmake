# For find_package(stored), with this folder in CMAKE_PREFIX_PATH. Link to stored::stored.
set(stored_WEIGHTS "${CMAKE_CURRENT_LIST_DIR}/stored.weights")
if(TARGET stored::stored)
    return()
elseif(EXISTS "${CMAKE_CURRENT_LIST_DIR}/libstored.a")
    add_library(stored::stored STATIC IMPORTED)
    set_target_properties(stored::stored PROPERTIES
        IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libstored.a")
    target_link_libraries(stored::stored INTERFACE "-lm")
elseif(UNIX AND EXISTS "${CMAKE_CURRENT_LIST_DIR}/libstored${CMAKE_SHARED_LIBRARY_SUFFIX}")
    add_library(stored::stored SHARED IMPORTED)
    set_target_properties(stored::stored PROPERTIES IMPORTED_NO_SONAME TRUE
        IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libstored${CMAKE_SHARED_LIBRARY_SUFFIX}")
else()
    add_subdirectory("${CMAKE_CURRENT_LIST_DIR}" "${CMAKE_CURRENT_BINARY_DIR}/stored.build")
    return()
endif()
target_include_directories(stored::stored INTERFACE "${CMAKE_CURRENT_LIST_DIR}")
