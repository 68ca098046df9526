<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="jobs.toml" tests="2" failures="1" errors="0" skipped="0" time="0.004">
<testsuite name="jobs.toml" tests="2" failures="1" errors="0" skipped="0" time="0.004">
<testcase name="sound" classname="jobs.toml" time="0.002"></testcase>
<testcase name="broken" classname="jobs.toml" time="0.002"><properties><property name="class" value="new"/><property name="attempts" value="1"/></properties><failure type="new" message="exited with status 1: error: no">error: no&#10;</failure></testcase>
</testsuite>
</testsuites>
