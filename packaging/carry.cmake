# cpack runs this on the installed files, before it works out what they depend on.
execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/carry deb ${CPACK_TEMPORARY_DIRECTORY}/usr
                COMMAND_ERROR_IS_FATAL ANY)
