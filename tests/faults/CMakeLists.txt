# What tests/cli needs to make things go wrong, and to call the Hub client by itself.
add_library(faulty_system MODULE system.c)
target_compile_options(faulty_system PRIVATE -fno-sanitize=all) # it is called before they start
target_link_libraries(faulty_system PRIVATE ${CMAKE_DL_LIBS})
add_executable(host host.c)
target_link_libraries(host PRIVATE scull Threads::Threads m)
add_executable(hub_fetch hub_fetch.c)
target_link_libraries(hub_fetch PRIVATE test_support)
