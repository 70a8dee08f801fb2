<View>
  <Header value="$target"/>
  <Text name="text" value="$text"/>
  <Choices name="decision" toName="text" required="true">
    {% for label, meaning in choices.items() %}
    <Choice value="{{ label }}" hint="{{ meaning }}"/>
    {% endfor %}
  </Choices>
</View>
