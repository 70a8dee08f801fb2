<View>
  <Header value="$target" />
  <Text name="text" value="$text" />
  <Choices name="decision" toName="text" required="true">
    <Choice value="FAVOR" />
    <Choice value="AGAINST" />
    <Choice value="NONE" />
    <Choice value="?" hint="unsure" />
  </Choices>
</View>
