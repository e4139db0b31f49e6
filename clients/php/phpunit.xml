<?xml version="1.0"?>
<phpunit bootstrap="tests/bootstrap.php" cacheResult="false" failOnRisky="true" failOnWarning="true"
         failOnSkipped="true" failOnIncomplete="true">
  <testsuites>
    <testsuite name="penstock"><directory>tests</directory></testsuite>
  </testsuites>
</phpunit>
